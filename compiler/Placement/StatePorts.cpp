//===- StatePorts.cpp - Arguments and results, matched by their paths -----===//

#include "compiler/Placement/StatePorts.h"

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Extents.h"
#include "llvm/ADT/MapVector.h"

namespace weir::placement::state {
using namespace stablehlo;
namespace {

StringRef dropStep(StringRef path) { return path.split('.').second; }

/// Calls `take` with each of `ports` that has a key, and the only free result
/// whose path ends in that key. The longest key counts.
void matchNames(ArrayRef<Port *> ports, function_ref<StringRef(Port &)> getKey,
                MutableArrayRef<Port> results, TakeMatch take) {
  llvm::StringMap<std::pair<SmallVector<Port *, 1>, SmallVector<Port *, 1>>>
      sides;
  for (Port *port : ports)
    sides[getKey(*port)].first.push_back(port);
  for (Port &result : results) {
    StringRef key = dropStep(result.path);
    while (!key.empty() && !sides.contains(key))
      key = dropStep(key);
    if (!key.empty() && result.piece.empty())
      sides[key].second.push_back(&result);
  }
  for (Port *port : ports)
    if (auto &[owners, found] = sides[getKey(*port)];
        owners.size() == 1 && found.size() == 1)
      take(*port, *found[0]);
}

/// The path without its root, as `state.step` and `result[1].step` share it.
/// Mere indices say nothing.
StringRef getFields(Port &port) {
  StringRef fields = dropStep(port.path);
  return fields.find_first_not_of("0123456789.") == StringRef::npos ? ""
                                                                    : fields;
}

/// The ports whose paths have a common start.
struct Tree {
  void add(Port &leaf, StringRef rest) {
    leaves.push_back(&leaf);
    structure.append(rest).push_back(' ');
  }

  SmallVector<Port *> leaves;
  std::string structure;
};

bool mayFollow(const Tree &arguments, const Tree &results) {
  return llvm::equal(
      arguments.leaves, results.leaves, [](Port *argument, Port *result) {
        Value updated = findUpdated(*result);
        return fits(*argument, *result) && result->piece.empty() &&
               (!isa_and_present<BlockArgument>(updated) ||
                updated == argument->value);
      });
}

} // namespace

Function::Function(func::FuncOp op) : op(op), attributes(op) {
  auto add = [](std::vector<Port> &ports, Value value, NamedAttrList &list) {
    auto name = dyn_cast_if_present<StringAttr>(list.get(kNameAttr));
    ports.push_back({unsigned(ports.size()), value, list,
                     llvm::join(splitName(name ? name.getValue() : ""), ".")});
  };
  for (auto [value, list] : llvm::zip(op.getArguments(), attributes.arguments))
    add(arguments, value, list);
  for (auto [value, list] :
       llvm::zip(op.front().back().getOperands(), attributes.results))
    add(results, value, list);
  llvm::StringMap<int> counts;
  for (const Port &argument : arguments)
    ++counts[argument.path];
  for (Port &argument : arguments) {
    StringRef number = argument.path;
    argument.isNamed = counts[argument.path] == 1 && !number.empty() &&
                       !(number.consume_front("arg") && !number.empty() &&
                         llvm::all_of(number, llvm::isDigit));
    argument.isDonated = bool(argument.attributes.get(kDonatedAttr));
  }
}

std::string describeType(const Port &port) {
  auto whole = dyn_cast_if_present<TypeAttr>(port.attributes.get(kTypeAttr));
  auto type =
      whole ? cast<RankedTensorType>(whole.getValue()) : typeOf(port.value);
  auto sizes = llvm::map_to_vector(
      readExtents(port.attributes.get(kExtentsAttr), type.getShape()),
      [](Size size) { return size.str(); });
  return std::string(io::elementName(getRuntimeType(type).element)) + "[" +
         llvm::join(sizes, ",") + "]";
}

bool fits(const Port &a, const Port &b) {
  auto getSizes = [](const Port &port) {
    return readExtents(port.attributes.get(kExtentsAttr), shapeOf(port.value));
  };
  return typeOf(a.value).getElementType() == typeOf(b.value).getElementType() &&
         !a.attributes.get(kTypeAttr) == !b.attributes.get(kTypeAttr) &&
         llvm::equal(getSizes(a), getSizes(b), [](Size x, Size y) {
           return x == y || !x.isConstant() || !y.isConstant();
         });
}

Value findUpdated(const Port &result) {
  Value value =
      lookThrough<spmd::ConstrainOp, TransferOp, MaskOp>(result.value);
  Value root = lookThrough<spmd::ConstrainOp, TransferOp, MaskOp,
                           DynamicUpdateSliceOp, ScatterOp>(value);
  return root == value ? nullptr : root;
}

void matchPaths(ArrayRef<Port *> arguments, MutableArrayRef<Port> results,
                TakeMatch take) {
  matchNames(
      arguments, [](Port &port) { return StringRef(port.path); }, results,
      take);
}

void matchFields(ArrayRef<Port *> arguments, MutableArrayRef<Port> results,
                 TakeMatch take) {
  matchNames(arguments, getFields, results, take);
}

void matchTrees(ArrayRef<Port *> arguments, MutableArrayRef<Port> results,
                TakeMatch take) {
  llvm::MapVector<StringRef, Tree> roots, branches;
  for (Port *argument : arguments)
    if (auto [root, rest] = StringRef(argument->path).split('.'); !rest.empty())
      roots[root].add(*argument, rest);
  for (Port &result : results)
    for (StringRef rest = dropStep(result.path);
         !rest.empty() && result.piece.empty(); rest = dropStep(rest))
      branches[StringRef(result.path).drop_back(rest.size())].add(result, rest);

  auto findOnly = [](auto &trees, auto isMatch) -> Tree * {
    auto found =
        llvm::make_filter_range(llvm::make_second_range(trees), isMatch);
    return llvm::hasSingleElement(found) ? &*found.begin() : nullptr;
  };
  auto isMatch = [](const Tree &root, const Tree &branch) {
    return root.structure == branch.structure && mayFollow(root, branch);
  };
  for (Tree &root : llvm::make_second_range(roots))
    if (Tree *branch =
            findOnly(branches, [&](Tree &each) { return isMatch(root, each); });
        branch &&
        findOnly(roots, [&](Tree &each) { return isMatch(each, *branch); }))
      for (auto [argument, result] : llvm::zip(root.leaves, branch->leaves))
        take(*argument, *result);
}

} // namespace weir::placement::state
