//===- Program.cpp - Fuzzes the importer, sharding annotations included ---===//

#include "compiler/Import/Import.h"
#include "mlir/IR/Diagnostics.h"
#include "tests/fuzz/Fuzzer.h"

void weir::fuzz::tryInput(std::string_view input) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.getDiagEngine().registerHandler([](mlir::Diagnostic &) {});
  importProgram(context, Input{.path = saveInput(input)}, {});
}
