//===- Program.cpp - Fuzzes the importer, sharding annotations included ---===//

#include "compiler/Import/Import.h"
#include "compiler/Pipeline.h"
#include "mlir/IR/Diagnostics.h"
#include "tests/fuzz/Fuzzer.h"

void weir::fuzz::tryInput(std::string_view input) {
  MLIRContext context(getPipelineDialects(), MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  context.getDiagEngine().registerHandler([](Diagnostic &) {});
  importer::Dimensions dimensions;
  (void)dimensions.parse(
      &context, {"d0=1..9", "d1=1..40", "d2=3", "arg0:0=0..4", "arg0:1=2,8"});
  auto runPasses = [&](ModuleOp module, StringRef) {
    CompileOptions options;
    for (const ProgramPass &pass : getStablehloPasses(options, dimensions))
      if (failed(pass.run(module)))
        return failure();
    return success();
  };
  (void)importer::forEachInput(context, io::NamedPath{"main", saveInput(input)},
                               runPasses);
}
