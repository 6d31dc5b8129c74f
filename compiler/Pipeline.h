//===- Pipeline.h - Every pass of the compiler ----------------------------===//

#pragma once

#include "compiler/Codegen/Target.h"
#include "compiler/Commands/Plan.h"
#include "compiler/Compile.h"
#include "compiler/Dialects/Weir/Quantization.h"
#include "compiler/Import/Shapes/Dimensions.h"

namespace weir {

/// A pass over the program that all targets share. Each pass has a name, as in
/// `weir-compile --emit NAME` and `weir-opt --weir-NAME`.
struct ProgramPass {
  StringLiteral name;
  std::function<LogicalResult(ModuleOp)> run;
};

/// A pass over one target's copy of the program.
struct TargetPass {
  StringLiteral name;
  /// For each `Machine::Target`. Null if that target has nothing to do.
  std::array<LogicalResult (*)(codegen::Target &), 3> functions;

  LogicalResult run(codegen::Target &target) const {
    auto function = functions[target.machine.target];
    return function ? function(target) : success();
  }
};

/// A pass over the plan of a function or a global.
struct PlanPass {
  StringLiteral name;
  void (*run)(commands::Plan &);
};

/// The pass that ends import, and that `--emit import` stops after.
inline constexpr StringLiteral kBindWeightsStage = "bind-weights";
/// The one stage that prints kernels, where others print the program.
inline constexpr StringLiteral kKernelIrStage = "kernel-ir";

/// In the order in which they run. The passes keep referring to the arguments.
std::vector<ProgramPass> getStablehloPasses(const CompileOptions &options,
                                            importer::Dimensions &dimensions);
std::vector<ProgramPass> getProgramPasses(const CompileOptions &options,
                                          const Machine &machine,
                                          BoundWeights &weights);
std::vector<TargetPass> getTargetPasses();
std::vector<PlanPass> getPlanPasses();

/// The dialects that those passes read and write.
DialectRegistry getPipelineDialects();

} // namespace weir
