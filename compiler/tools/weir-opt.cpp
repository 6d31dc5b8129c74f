//===- weir-opt.cpp - Runs single passes on MLIR text, for tests ----------===//

#include "compiler/Commands/Passes.h"
#include "compiler/Pipeline.h"
#include "compiler/Stream/Passes.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"

using namespace mlir;

namespace {

/// Offers one entry of the pipeline to MLIR's pass manager.
class PassAdapter : public PassWrapper<PassAdapter, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PassAdapter)

  explicit PassAdapter(const weir::ProgramPass &pass)
      : run(pass.run), flag(("weir-" + pass.name).str()) {}

  StringRef getArgument() const override { return flag; }

  void getDependentDialects(DialectRegistry &registry) const override {
    weir::getPipelineDialects().appendTo(registry);
  }

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

private:
  std::function<LogicalResult(ModuleOp)> run;
  std::string flag;
};

/// Modules nested in `module` stand for several targets' copies of a program.
LogicalResult printPlans(ModuleOp module) {
  auto versions = llvm::to_vector(module.getOps<ModuleOp>());
  if (versions.empty())
    versions.push_back(module);
  FailureOr<weir::commands::Plans> plans = weir::commands::bufferize(versions);
  if (failed(plans))
    return failure();
  for (const weir::PlanPass &pass : weir::getPlanPasses())
    llvm::for_each(llvm::make_second_range(*plans), pass.run);
  weir::commands::printPlans(*plans, llvm::outs());
  return success();
}

LogicalResult runForTarget(const weir::TargetPass &pass, StringRef name,
                           ModuleOp module) {
  auto machine = weir::Machine::find(name, "x86-64-v3", "sm_80");
  if (!machine)
    return module.emitError(toString(machine.takeError()));
  weir::codegen::Target target;
  target.machine = *machine;
  target.program = module;
  LogicalResult result = pass.run(target);
  for (const weir::codegen::Kernel &kernel : target.kernels)
    llvm::outs() << *kernel.ir << "\n";
  target.program.release();
  return result;
}

} // namespace

int main(int argc, char **argv) {
  weir::CompileOptions options;
  weir::Machine machine;
  llvm::cl::list<double, std::vector<double>> split(
      "split", llvm::cl::desc("Each device's share of the weights, as in 3,1"),
      llvm::cl::CommaSeparated, llvm::cl::location(options.split));
  weir::BoundWeights weights;
  std::vector<weir::ProgramPass> passes =
      weir::getProgramPasses(options, machine, weights);
  weir::importer::Dimensions dimensions;
  llvm::append_range(passes, weir::getStablehloPasses(options, dimensions));
  passes.push_back({"verify-partitions", weir::stream::verifyPartitions});
  passes.push_back({"print-plans", printPlans});
  // A test may write configurations by hand, and run a target's passes on them.
  llvm::cl::opt<std::string> target("target", llvm::cl::init("cpu"));
  for (const weir::TargetPass &pass : weir::getTargetPasses())
    passes.push_back({pass.name, [pass, &target](ModuleOp module) {
                        return runForTarget(pass, target, module);
                      }});
  for (const weir::ProgramPass &pass : passes)
    registerPass([pass] { return std::make_unique<PassAdapter>(pass); });

  DialectRegistry registry = weir::getPipelineDialects();
  return asMainReturnCode(
      MlirOptMain(argc, argv, "Runs Weir's passes on MLIR text\n", registry));
}
