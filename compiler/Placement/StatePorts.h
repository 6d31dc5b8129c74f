//===- StatePorts.h - Arguments and results, matched by their paths -------===//

#pragma once

#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "llvm/ADT/StringSet.h"

namespace weir::placement::state {

/// An argument or a result.
struct Port {
  unsigned index;
  Value value;
  NamedAttrList &attributes;
  /// The steps of its name, joined by dots.
  std::string path;
  /// The piece that it reads or writes, if any.
  std::string piece;

  // The rest is for arguments.
  /// False if the path would mean something else in another function.
  bool isNamed = true;
  bool isDonated = false;
  /// Whether a flag asks for it to be state.
  bool isAskedFor = false;
  /// Whether several results could be its next value.
  bool isAmbiguous = false;
  /// The result that is its next value.
  Port *next = nullptr;
};

struct Function {
  explicit Function(func::FuncOp op);

  func::FuncOp op;
  PortAttributes attributes;
  std::vector<Port> arguments, results;
  /// The pieces that a flag says it does not write.
  llvm::StringSet<> unwritten;
};

/// The type, as in `f32[batch,4]`.
std::string describeType(const Port &port);

/// Whether two ports could pass one array. A call checks the sizes that vary.
bool fits(const Port &a, const Port &b);

/// The value that `result` updates in place, or null.
Value findUpdated(const Port &result);

/// Takes an argument and a result that has no piece yet.
using TakeMatch = function_ref<void(Port &, Port &)>;

/// Matches each argument with the only result whose path ends in its own.
void matchPaths(ArrayRef<Port *> arguments, MutableArrayRef<Port> results,
                TakeMatch take);

/// The same without the root, as for `carry.step` and `result[1].step`.
void matchFields(ArrayRef<Port *> arguments, MutableArrayRef<Port> results,
                 TakeMatch take);

/// Matches each tree of arguments with the only tree of results that has its
/// structure and types, as for `caches[0][1]` and `result[1][0][1]`.
void matchTrees(ArrayRef<Port *> arguments, MutableArrayRef<Port> results,
                TakeMatch take);

/// Sets `next` or `isAmbiguous` of the donated arguments.
void pairDonors(Function &function);

/// Gives each donor's buffer to its next value, or to any result of its type if
/// that is ambiguous.
void redirectDonations(Function &function);

} // namespace weir::placement::state
