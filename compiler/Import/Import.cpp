//===- Import.cpp - From users' files to one module -----------------------===//

#include "compiler/Import/Import.h"

#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Sdy/SdyDialect.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Import/Steps.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringSet.h"

namespace weir {
using namespace importer;

void registerDialects(DialectRegistry &registry) {
  registry
      .insert<func::FuncDialect, stablehlo::StablehloDialect, chlo::ChloDialect,
              sdy::SdyDialect, spmd::SpmdDialect, WeirDialect>();
}

/// `@main`, or else the only public function.
static func::FuncOp findEntry(ModuleOp module) {
  if (auto main = module.lookupSymbol<func::FuncOp>("main"))
    return main;
  auto exported = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                         [](auto f) { return f.isPublic(); });
  if (exported.size() == 1)
    return exported.front();
  module.emitError() << "found " << exported.size()
                     << " public functions, expected one, or one named @main";
  return nullptr;
}

/// Reads the shardings of `module`, drops the hints that carried them, and
/// reads its collectives. A function for one device can join sharded ones.
static LogicalResult readSpmd(ModuleOp merged, ModuleOp module,
                              const Input &input) {
  FailureOr<int64_t> count = countDevices(module);
  if (failed(count) || failed(readShardings(module, *count)) ||
      failed(resolveAliases(module)) || failed(readCollectives(module, *count)))
    return failure();
  if (*count == 1)
    return success();
  if (int64_t others = spmd::getMeshSize(merged);
      others > 1 && others != *count)
    return module.emitError()
           << "'" << input.name << "' is sharded over " << *count
           << " devices, but an earlier function over " << others;
  merged->setAttr(spmd::kMeshSizeAttr,
                  Builder(merged).getI64IntegerAttr(*count));
  return success();
}

/// Appends the entry function of `input` to `merged`.
static LogicalResult importFunction(ModuleOp merged, const Input &input) {
  // Not every op has a source line, and then the file is the best place known.
  MLIRContext *context = merged.getContext();
  ScopedDiagnosticHandler nameFile(context, [&](Diagnostic &diagnostic) {
    if (describeLocation(diagnostic.getLocation()).empty())
      diagnostic.attachNote(FileLineColLoc::get(context, input.path, 0, 0))
          << "in this program";
    return failure();
  });

  OwningOpRef<ModuleOp> module = readProgram(*context, input.path);
  if (!module || failed(checkTypes(*module)) ||
      failed(isolateBodies(*module)) || failed(verify(*module)) ||
      failed(readSpmd(merged, *module, input)))
    return failure();
  resolveShapes(*module);
  resolveScans(*module);
  resolveLibraryCalls(*module);
  if (failed(verify(*module)))
    return failure();
  func::FuncOp entry = findEntry(*module);
  if (!entry || failed(inlineCalls(entry)))
    return failure();
  choosePlatform(entry);
  if (failed(refuseUnsupportedOps(entry)) || failed(describeSignature(entry)))
    return failure();

  entry.setName(input.name);
  entry.setPublic();
  entry->moveBefore(merged.getBody(), merged.end());
  return success();
}

OwningOpRef<ModuleOp> importProgram(MLIRContext &context,
                                    ArrayRef<Input> inputs,
                                    ArrayRef<WeightsFile> weights) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  for (StringRef dialect : registry.getDialectNames())
    context.getOrLoadDialect(dialect);

  // Ops and attributes of other dialects are read, to be refused or dropped.
  bool allowedUnregistered = context.allowsUnregisteredDialects();
  context.allowUnregisteredDialects();
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  llvm::StringSet<> names;
  bool imported = true;
  for (const Input &input : inputs) {
    if (names.insert(input.name).second) {
      imported &= succeeded(importFunction(*module, input));
      continue;
    }
    module->emitError() << "two inputs are named '" << input.name
                        << "'; give each its own name, as in NAME="
                        << input.path;
    imported = false;
  }
  context.allowUnregisteredDialects(allowedUnregistered);

  if (!imported || failed(bindWeights(*module, weights)))
    return nullptr;
  return module;
}

} // namespace weir
