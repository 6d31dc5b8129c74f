//===- Import.cpp - From users' files to one module -----------------------===//

#include "compiler/Import/Import.h"

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Import/Stablehlo/ReadProgram.h"
#include "llvm/ADT/StringSet.h"

namespace weir::importer {

LogicalResult
forEachInput(MLIRContext &context, ArrayRef<io::NamedPath> inputs,
             function_ref<LogicalResult(ModuleOp, StringRef)> process) {
  // Ops and attributes of other dialects are parsed, to be refused or dropped.
  context.allowUnregisteredDialects();
  llvm::StringSet<> names;
  bool imported = true;
  for (const io::NamedPath &input : inputs) {
    if (!names.insert(input.name).second) {
      emitError(UnknownLoc::get(&context))
          << "two inputs are named '" << input.name
          << "'; give each its own name, as in NAME=" << input.path;
      imported = false;
      continue;
    }
    // An error at an op with no source line at least names the file.
    ScopedDiagnosticHandler nameFile(&context, [&](Diagnostic &diagnostic) {
      if (describeLocation(diagnostic.getLocation()).empty())
        diagnostic.attachNote(FileLineColLoc::get(&context, input.path, 0, 0))
            << "in this program";
      return failure();
    });
    OwningOpRef<ModuleOp> module = readProgram(context, input.path);
    imported &= module && succeeded(process(*module, input.name));
  }
  context.allowUnregisteredDialects(false);
  return success(imported);
}

LogicalResult mergeInput(ModuleOp program, ModuleOp input, StringRef name) {
  // A function for one device can join sharded functions.
  if (int64_t count = spmd::getMeshSize(input); count > 1) {
    if (int64_t others = spmd::getMeshSize(program);
        others > 1 && others != count)
      return input.emitError()
             << "'" << name << "' is sharded over " << count
             << " devices, but an earlier function over " << others;
    program->setAttr(spmd::kMeshSizeAttr, input->getAttr(spmd::kMeshSizeAttr));
  }
  auto function = cast<func::FuncOp>(input.front());
  function.setName(name);
  function.setPublic();
  function->moveBefore(program.getBody(), program.end());
  return success();
}

} // namespace weir::importer
