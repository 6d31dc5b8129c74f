//===- Module.h - From compiled targets to a module file ------------------===//

#pragma once

#include "compiler/Codegen/Target.h"
#include "compiler/Commands/Plan.h"
#include "runtime/base/Status.h"
#include "runtime/schema/Module_generated.h"

#include <set>

namespace weir::bytecode {

/// The large, aligned parts of a module file. Equal blobs are stored once.
struct Blobs {
  /// Copies nothing, so `bytes` must outlive the blobs.
  schema::Blob addBorrowed(StringRef bytes);
  schema::Blob add(std::string bytes) {
    return addBorrowed(*owned.insert(std::move(bytes)).first);
  }
  /// Adds the elements as a device holds them. They stay in the attribute where
  /// possible, so the MLIR context must outlive the blobs.
  schema::Blob add(ElementsAttr constant);

  /// Each blob's bytes and offset, in ascending order.
  llvm::MapVector<StringRef, uint64_t> offsets;
  uint64_t sizeBytes = 0;
  std::set<std::string> owned;
};

/// All that a module file holds.
struct Module {
  schema::ModuleT metadata;
  /// JSON that only the Python package reads, or nothing.
  std::string signatures;
  Blobs blobs;
};

void buildModule(ArrayRef<codegen::Target> targets,
                 const commands::Plans &plans, Module &module);

/// Fails, at `location`, if two commands or transfers that may run at once
/// touch the same bytes and one of them writes; if bytes are read before they
/// are written; or if something read-only is written. The check uses none of
/// the planner's analyses.
LogicalResult verifyHazards(const schema::ModuleT &module, Location location);

/// Writes the module's file, as `writeFile` does.
Status writeModule(const Module &module, const std::string &path);

} // namespace weir::bytecode
