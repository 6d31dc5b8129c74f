//===- Module.h - From compiled targets to a module file ------------------===//

#pragma once

#include "compiler/Bytecode/Blobs.h"
#include "compiler/Codegen/Target.h"
#include "compiler/Commands/Plan.h"
#include "runtime/base/Status.h"

namespace weir::bytecode {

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
