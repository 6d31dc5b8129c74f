//===- weir-compile.cpp - From StableHLO programs to a module file --------===//

#include "compiler/Bytecode/Module.h"
#include "compiler/Import/Import.h"
#include "compiler/Import/Locations.h"
#include "compiler/Pipeline.h"
#include "compiler/Stream/Passes.h"
#include "compiler/tools/ForTopology.h"
#include "mlir/IR/Verifier.h"
#include "runtime/base/Spelling.h"
#include "runtime/base/WriteFile.h"
#include "runtime/io/File.h"
#include "runtime/tools/common/Overwrites.h"
#include "runtime/tools/common/Progress.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"

#include <cstdlib>

namespace weir {
namespace {

/// The stages that `--emit` takes besides the passes of the pipeline.
constexpr const char *kImportStage = "import";
constexpr const char *kKernelsStage = "kernels";
constexpr const char *kCommandsStage = "commands";

std::vector<std::string> getStages() {
  std::vector<std::string> stages = {kImportStage};
  for (const PipelinePass &pass : getPipeline({}))
    stages.push_back(pass.name.str());
  stages.insert(stages.end(), {kKernelsStage, kCommandsStage});
  return stages;
}

DialectRegistry getDialects() {
  DialectRegistry registry;
  registerPipelineDialects(registry);
  return registry;
}

class Compiler {
public:
  explicit Compiler(CompileOptions options)
      : options(std::move(options)), context(getDialects()),
        diagnostics(context, llvm::errs()) {
    context.loadAllAvailableDialects();
    context.printOpOnDiagnostic(false);
    // The newest handler comes first, and this one passes everything on.
    context.getDiagEngine().registerHandler([this](Diagnostic &) {
      progress.clear();
      return failure();
    });
    const char *verify = std::getenv("WEIR_VERIFY");
    verifying = verify && StringRef(verify) == "1";
  }

  LogicalResult run() {
    if (failed(checkOverwrites()) || failed(completeOptions()) ||
        failed(createTargets()))
      return failure();
    OwningOpRef<ModuleOp> program = import();
    if (!program)
      return failure();
    if (options.emit == kImportStage)
      return emitPrograms(*program);

    PipelineOptions pipelineOptions{options.split, options.mesh, options.shard};
    for (const PipelinePass &pass : getPipeline(pipelineOptions)) {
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
    return check(files.addOutput("--output", options.output));
  }

  LogicalResult completeOptions() {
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
    if (options.cpu.empty())
      options.cpu = "native";
    if (options.cudaArch.empty())
      options.cudaArch = "sm_80";
    return success();
  }

  LogicalResult createTargets() {
    llvm::SmallDenseSet<StringRef> seen;
    for (const std::string &name : options.targets) {
      if (!seen.insert(name).second)
        continue;
      if (name == "vulkan") {
        targets.push_back(codegen::createVulkanTarget());
        continue;
      }
      if (name != "cpu" && name != "cuda") {
        Suggestion suggestion(name);
        for (const char *known : {"cpu", "vulkan", "cuda"})
          suggestion.consider(known);
        return emitError() << "unknown target '" << name
                           << "'; expected cpu, vulkan or cuda"
                           << suggestion.str();
      }
      auto target = name == "cpu" ? codegen::createCpuTarget(options.cpu)
                                  : codegen::createCudaTarget(options.cudaArch);
      if (!target)
        return emitError() << toString(target.takeError());
      targets.push_back(std::move(*target));
    }
    return success();
  }

  OwningOpRef<ModuleOp> import() {
    SmallVector<Input> inputs;
    for (const auto &[name, path] : options.inputs)
      inputs.push_back(name.empty() ? Input{.path = path} : Input{name, path});
    SmallVector<WeightsFile> weights;
    for (const auto &[root, path] : options.weights)
      weights.push_back({root, path, options.weightsPrefix});
    return importProgram(context, inputs, weights);
  }

  LogicalResult verifyAfter(StringRef stage, ModuleOp program) {
    if (verifying && failed(verify(program)))
      return emitError() << "'" << stage << "' left the program invalid";
    return success();
  }

  LogicalResult compileForTargets(ModuleOp program) {
    std::vector<bytecode::CompiledTarget> compiled;
    std::vector<ModuleOp> versions;
    stage = kKernelsStage;
    for (const auto &target : targets) {
      OwningOpRef<ModuleOp> version = program.clone();
      FailureOr<codegen::Executable> executable = target->compile(*version);
      if (failed(executable) || failed(verifyAfter(kKernelsStage, *version)))
        return failure();
      versions.push_back(*version);
      compiled.push_back({target->getName().str(), std::move(version),
                          std::move(*executable)});
    }
    if (options.emit == kKernelsStage)
      return emitPrograms(versions);

    stage = kCommandsStage;
    std::vector<commands::Plan> plans = commands::planFunctions(versions);
    if (options.emit == kCommandsStage)
      return emitText([&](raw_ostream &stream) {
        for (const commands::Plan &plan : plans)
          printPlan(plan, stream);
      });

    bytecode::Module module;
    if (!options.signatures.empty()) {
      auto file = io::MappedFile::open(options.signatures);
      if (!file.ok())
        return check(file.status());
      module.signatures = io::asText((*file)->bytes());
    }
    buildModule(compiled, plans, module);
    if (verifying &&
        failed(bytecode::verifyHazards(module.metadata, program.getLoc())))
      return failure();
    if (topology && failed(checkTopology(checkFit(*topology, module.metadata))))
      return failure();
    progress.stop();
    return check(writeModule(module, options.output));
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
  std::vector<std::unique_ptr<codegen::Target>> targets;
  /// Whether to check Weir's own work at every stage.
  bool verifying = false;
  std::atomic<const char *> stage = kImportStage;
  Progress progress{
      [this] { return std::string("compiling: ") + stage.load(); }};
};

} // namespace
} // namespace weir

int main(int argc, char **argv) {
  llvm::InitLLVM crashHandlers(argc, argv);
  llvm::setBugReportMsg("This is a bug in Weir. Please report it.\n");
  weir::CompileOptions options;
  if (std::optional<int> status =
          parseCompileOptions(argc, argv, weir::getStages(), options))
    return *status;
  return failed(weir::Compiler(std::move(options)).run()) ? EXIT_FAILURE
                                                          : EXIT_SUCCESS;
}
