//===- Compile.cpp - The whole compiler, as one function ------------------===//

#include "compiler/Compile.h"

#include "compiler/Bytecode/Module.h"
#include "compiler/Commands/Passes.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Explain.h"
#include "compiler/ForTopology.h"
#include "compiler/Import/Import.h"
#include "compiler/Pipeline.h"
#include "compiler/SaveWeights.h"
#include "compiler/Stream/Passes.h"
#include "mlir/IR/Verifier.h"
#include "runtime/base/WriteFile.h"
#include "runtime/io/File.h"
#include "runtime/tools/common/Overwrites.h"
#include "runtime/tools/common/Progress.h"

#include <cstdlib>

namespace weir {
namespace {

/// The stages that `--emit` takes besides the passes of the pipeline.
constexpr const char *kImportStage = "import";
constexpr const char *kBufferizeStage = "bufferize";
constexpr const char *kCommandsStage = "commands";

class Compiler {
public:
  explicit Compiler(CompileOptions options)
      : options(std::move(options)), context(getPipelineDialects()),
        diagnostics(context, llvm::errs()) {
    context.loadAllAvailableDialects();
    // This handler runs first. It clears the progress line, and passes the
    // diagnostic on to be printed.
    context.getDiagEngine().registerHandler([this](Diagnostic &) {
      progress.clear();
      return failure();
    });
    const char *verify = std::getenv("WEIR_VERIFY");
    verifying = verify && StringRef(verify) == "1";
  }

  LogicalResult run() {
    if (failed(checkOverwrites()) || failed(createTargets()))
      return failure();
    if (options.emit == kImportStage)
      options.emit = kBindWeightsStage;
    OwningOpRef<ModuleOp> program = ModuleOp::create(UnknownLoc::get(&context));
    if (failed(import(*program)))
      return failure();
    if (options.emit == stage.load())
      return emitPrograms(llvm::to_vector(program->getOps<ModuleOp>()));

    for (const ProgramPass &pass :
         getProgramPasses(options, targets.front().machine, weights)) {
      stage = pass.name.data();
      if (failed(pass.run(*program)) ||
          failed(verifyAfter(pass.name, *program)))
        return failure();
      if (options.emit == pass.name)
        return emitPrograms(*program);
    }
    if (verifying && failed(stream::verifyPartitions(*program)))
      return failure();
    return compileForTargets(*program);
  }

private:
  InFlightDiagnostic emitError() {
    return mlir::emitError(UnknownLoc::get(&context));
  }

  LogicalResult check(const Status &status) {
    if (status.ok())
      return success();
    return emitError() << status.message();
  }

  LogicalResult checkTopology(const Status &status) {
    return check(status.withContext("topology '" + options.topology + "'"));
  }

  LogicalResult checkOverwrites() {
    OverwriteCheck files;
    for (const NamedPath &input : options.inputs)
      files.addInput("the program",
                     input.path == "-" ? "/dev/stdin" : input.path);
    for (const NamedPath &weights : options.weights)
      files.addWeights(weights.path);
    if (!options.topology.empty())
      files.addInput("the topology", options.topology);
    if (!options.signatures.empty())
      files.addInput("the signatures", options.signatures);
    if (!options.saveWeights.empty() &&
        failed(check(files.addOutput("--save-weights", options.saveWeights))))
      return failure();
    return check(files.addOutput("--output", options.output));
  }

  LogicalResult createTargets() {
    if (!options.topology.empty()) {
      auto loaded = topology::Topology::load(options.topology);
      if (!loaded.ok())
        return check(loaded.status());
      topology = *std::move(loaded);
      if (failed(checkTopology(chooseOptions(*topology, options))))
        return failure();
    }
    if (options.targets.empty())
      options.targets = {"cpu"};
    llvm::SmallDenseSet<StringRef> seen;
    for (const std::string &name : options.targets) {
      if (!seen.insert(name).second)
        continue;
      auto machine = Machine::find(name, options.cpu, options.cudaArch);
      if (!machine)
        return emitError() << toString(machine.takeError());
      if (topology)
        describeMachine(*topology, *machine);
      if (const char *seed = std::getenv("WEIR_STRESS_CONFIGS"))
        machine->stressSeed = std::strtoull(seed, nullptr, 10);
      targets.emplace_back().machine = std::move(*machine);
    }
    return success();
  }

  /// If `--emit` names a pass over inputs, `program` gets each input's module.
  LogicalResult import(ModuleOp program) {
    for (NamedPath &input : options.inputs)
      input.name = input.name.empty() ? "main" : input.name;
    importer::Dimensions dimensions;
    if (failed(dimensions.parse(&context, options.dims)))
      return failure();
    auto process = [&](ModuleOp input, StringRef name) {
      for (const ProgramPass &pass : getStablehloPasses(options, dimensions)) {
        stage = pass.name.data();
        if (failed(pass.run(input)))
          return failure();
        if (options.emit == pass.name) {
          program.push_back(input.clone());
          return success();
        }
      }
      return importer::mergeInput(program, input, name);
    };
    LogicalResult imported =
        importer::forEachInput(context, options.inputs, process);
    // A misspelt name is the likeliest reason for a missing one.
    bool sawAll = succeeded(imported) ? !program.getOps<func::FuncOp>().empty()
                                      : dimensions.lacksFlag();
    return sawAll && failed(dimensions.checkAllUsed(&context)) ? failure()
                                                               : imported;
  }

  LogicalResult verifyAfter(StringRef stage, ModuleOp program) {
    if (verifying && failed(verify(program)))
      return emitError() << "'" << stage << "' left the program invalid";
    return success();
  }

  LogicalResult compileForTargets(ModuleOp program) {
    std::vector<ModuleOp> versions;
    for (codegen::Target &target : targets)
      target.program = versions.emplace_back(program.clone());
    for (const TargetPass &pass : getTargetPasses()) {
      stage = pass.name.data();
      for (codegen::Target &target : targets)
        if (failed(pass.run(target)) ||
            failed(verifyAfter(pass.name, *target.program)))
          return failure();
      if (options.explain && pass.name == kKernelIrStage) {
        progress.stop();
        explain(weights, llvm::errs());
        for (const codegen::Target &target : targets)
          explain(target, llvm::errs());
      }
      if (options.emit == pass.name)
        return pass.name == kKernelIrStage ? emitKernels()
                                           : emitPrograms(versions);
    }

    stage = kBufferizeStage;
    FailureOr<commands::Plans> plans = commands::bufferize(versions);
    if (failed(plans))
      return failure();
    for (const PlanPass &pass : getPlanPasses()) {
      if (options.emit == stage.load())
        break;
      stage = pass.name.data();
      llvm::for_each(llvm::make_second_range(*plans), pass.run);
    }
    if (options.emit == stage.load() || options.emit == kCommandsStage)
      return emitText([&](raw_ostream &stream) { printPlans(*plans, stream); });

    bytecode::Module module;
    if (!options.signatures.empty()) {
      auto file = io::MappedFile::open(options.signatures);
      if (!file.ok())
        return check(file.status());
      module.signatures = io::asText((*file)->bytes());
    }
    buildModule(targets, *plans, module);
    if (verifying &&
        failed(bytecode::verifyHazards(module.metadata, program.getLoc())))
      return failure();
    if (topology && failed(checkTopology(checkFit(*topology, module.metadata))))
      return failure();
    stage = "save-weights";
    if (!options.saveWeights.empty() &&
        failed(check(saveWeights(weights, options.saveWeights))))
      return failure();
    progress.stop();
    return check(writeModule(module, options.output));
  }

  LogicalResult emitKernels() {
    return emitText([&](raw_ostream &stream) {
      for (const codegen::Target &target : targets)
        for (const codegen::Kernel &kernel : target.kernels)
          stream << *kernel.ir << "\n";
    });
  }

  LogicalResult emitPrograms(ArrayRef<ModuleOp> programs) {
    return emitText([&](raw_ostream &stream) {
      for (ModuleOp program : programs)
        stream << program << "\n";
    });
  }

  LogicalResult emitText(function_ref<void(raw_ostream &)> print) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    print(stream);
    progress.stop();
    return check(
        writeFile(options.output, std::array{std::as_bytes(std::span(text))}));
  }

  CompileOptions options;
  std::optional<topology::Topology> topology;
  MLIRContext context;
  DiagnosticPrinter diagnostics;
  BoundWeights weights;
  std::vector<codegen::Target> targets;
  /// Whether to check Weir's own work at every stage.
  bool verifying = false;
  std::atomic<const char *> stage = kImportStage;
  Progress progress{
      [this] { return std::string("compiling: ") + stage.load(); }};
};

} // namespace

std::vector<std::string> getStages() {
  std::vector<std::string> stages;
  importer::Dimensions dimensions;
  for (const ProgramPass &pass : getStablehloPasses({}, dimensions))
    stages.push_back(pass.name.str());
  stages.emplace_back(kImportStage);
  BoundWeights weights;
  for (const ProgramPass &pass : getProgramPasses({}, {}, weights))
    stages.push_back(pass.name.str());
  for (const TargetPass &pass : getTargetPasses())
    stages.push_back(pass.name.str());
  stages.emplace_back(kBufferizeStage);
  for (const PlanPass &pass : getPlanPasses())
    stages.push_back(pass.name.str());
  stages.emplace_back(kCommandsStage);
  return stages;
}

bool compile(CompileOptions options) {
  return succeeded(Compiler(std::move(options)).run());
}

} // namespace weir
