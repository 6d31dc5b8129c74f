//===- weir-compile.cpp - The compiler's command line ---------------------===//

#include "compiler/Compile.h"

#include "runtime/tools/common/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"

#include <cmath>

namespace weir {
namespace {

constexpr int kMaxDevices = 1024;

constexpr const char *kExamples = R"(Examples:
  weir-compile model.mlir --weights model.safetensors -o model.weir
  weir-compile prefill=a.mlir decode=b.mlir --weights w.safetensors \
      --split 2 -o model.weir
  weir-compile model.mlir --weights model.safetensors --quantize int4 \
      --save-weights int4.safetensors -o model.weir
  weir-compile model.mlir --dim batch=1..32 --dim seq=1..512 -o model.weir
  weir-compile model.mlir --mesh data=4 --shard 'images=data,_,_,_' -o model.weir
  weir-compile model.mlir --weights model.safetensors --explain
  weir-compile model.mlir --emit commands)";

/// Turns a lone count into that many equal shares.
void expandSplit(std::vector<double> &shares) {
  for (double share : shares)
    if (!std::isfinite(share) || share <= 0)
      throw CLI::ValidationError("--split",
                                 "expected positive numbers, found " +
                                     CLI::detail::to_string(share));
  double count = shares.size() == 1 ? shares.front() : shares.size();
  if (count != std::floor(count) || count > kMaxDevices)
    throw CLI::ValidationError("--split",
                               "expected a whole number of devices up to " +
                                   std::to_string(kMaxDevices) + ", found " +
                                   CLI::detail::to_string(count));
  if (shares.size() == 1)
    shares.assign(static_cast<size_t>(count), 1);
}

/// Fills in `options`, or gives the status to exit with, having printed the
/// help or the mistake.
std::optional<int> parseOptions(int argc, char **argv,
                                CompileOptions &options) {
  std::vector<std::string> stages = getStages();
  CLI::App app("Compiles StableHLO programs into one module file.",
               "weir-compile");
  app.footer(kExamples);
  std::vector<std::string> inputs, weights;
  app.add_option("inputs", inputs,
                 "StableHLO text, or - for standard input. Each becomes the "
                 "function NAME, by default main")
      ->type_name("[NAME=]FILE")
      ->required();
  CLI::Option *output =
      app.add_option("-o,--output", options.output, "The module to write")
          ->type_name("FILE");
  // Without `allow_extra_args(false)`, a list would swallow the inputs after
  // it.
  app.add_option(
         "--weights", weights,
         "A safetensors file, index or folder with the arguments under "
         "ROOT, by default the first root that matches. May be repeated")
      ->type_name("[ROOT=]FILE")
      ->allow_extra_args(false);
  app.add_option("--weights-prefix", options.weightsPrefix,
                 "What the keys in the weights files have before the "
                 "arguments' names, such as transformer.")
      ->type_name("TEXT");
  app.add_option("--quantize", options.quantize,
                 "Keep large weights, or those whose names match GLOB, in "
                 "blocks of int8 or int4, or as they are with none. Products "
                 "may then round activations to int8. May be repeated")
      ->type_name("[GLOB=]FORMAT")
      ->allow_extra_args(false);
  app.add_flag("--tf32", options.tf32,
               "Let f32 products and convolutions round their operands to "
               "TF32, for NVIDIA's tensor cores, unless they ask for HIGHEST "
               "precision or name an algorithm");
  app.add_option("--save-weights", options.saveWeights,
                 "Also write the weights, quantized or not, as one safetensors "
                 "file that the module loads at once")
      ->type_name("FILE");
  app.add_option(
         "--dim", options.dims,
         "The sizes that a dynamic dimension may have: a range, one "
         "size, or a list as in batch=1,8,32. NAME is the export's own, "
         "or else ARGUMENT:AXIS. May be repeated")
      ->type_name("NAME=LO..HI")
      ->allow_extra_args(false);
  app.add_option("--donate", options.donate,
                 "Update the arguments that match GLOB in place, as state that "
                 "functions share. RESULT names their next values, if that is "
                 "not clear. May be repeated")
      ->type_name("GLOB[=RESULT]")
      ->allow_extra_args(false);
  app.add_option("--state", options.state,
                 "Make state of arguments that are only read, and keep a "
                 "function's results where they are read, as in "
                 "cross=encode:result. May be repeated")
      ->type_name("GLOB[=FUNCTION:RESULT]")
      ->allow_extra_args(false);
  app.add_option("--signatures", options.signatures,
                 "For the Python package: JSON to store in the module, which "
                 "says how calls nest their arrays")
      ->type_name("FILE");
  app.add_option("--target", options.targets,
                 "The kinds of device to make kernels for; by default cpu")
      ->type_name("NAME")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--cpu", options.cpu,
                 "The CPU to tune for, such as x86-64-v3; by default native")
      ->type_name("NAME");
  app.add_option(
         "--cuda-arch", options.cudaArch,
         "The oldest NVIDIA GPU to run on, from sm_75; by default sm_80")
      ->type_name("NAME");
  app.add_option("--topology", options.topology,
                 "Compile for the devices that weir-topology --json saved, and "
                 "refuse a module that they cannot run")
      ->type_name("FILE");
  app.add_option("--split", options.split,
                 "Spread the model over N devices, or over one for each share "
                 "of the weights, as in 3,1. `auto` follows the memory of the "
                 "devices of --topology")
      ->type_name("N")
      ->transform([&](const std::string &word) {
        options.splitsByMemory |= word == "auto";
        if (double share = 0;
            word != "auto" && !CLI::detail::lexical_cast(word, share))
          throw CLI::ValidationError(
              "found '" + word +
              "', expected a count, shares such as 3,1, or auto");
        return word == "auto" ? "1" : word;
      })
      ->delimiter(',')
      ->allow_extra_args(false);
  CLI::Option *mesh =
      app.add_option(
             "--mesh", options.mesh,
             "Shard a program for one device over a mesh, as in data=2,model=4")
          ->type_name("AXIS=N,...")
          ->excludes("--split");
  app.add_option(
         "--shard", options.shard,
         "Cut the arguments whose names match GLOB along these axes of the "
         "mesh, one entry for each dimension, as in '*.weight=_,model'. Join "
         "axes with +. May be repeated; the first match counts")
      ->type_name("GLOB=SPEC")
      ->allow_extra_args(false)
      ->needs(mesh);
  app.add_option(
         "--emit", options.emit,
         "Stop after this stage, and write text instead of a module, by "
         "default to standard output. One of: " +
             CLI::detail::join(stages, ", "))
      ->type_name("STAGE")
      ->check(CLI::IsMember(stages).description(""));
  app.add_flag("--explain", options.explain,
               "Print a line for each dispatch on standard error: its kind, "
               "its tiles, its work, and what it was not fused with");

  try {
    parseCommandLine(app, argc, argv);
    if (options.emit.empty() && output->empty()) {
      if (!options.explain)
        throw CLI::RequiredError("-o");
      options.output = "/dev/null";
    }
    if (options.explain && std::ranges::find(stages, options.emit) <
                               std::ranges::find(stages, "kernel-ir"))
      throw CLI::ValidationError("--explain",
                                 "--emit " + options.emit +
                                     " stops before there are kernels");
    if (!options.saveWeights.empty() &&
        (!options.emit.empty() || options.saveWeights == options.output))
      throw CLI::ValidationError(
          "--save-weights", "needs a file of its own, and excludes --emit");
    if (options.splitsByMemory &&
        (options.topology.empty() || options.split.size() != 1))
      throw CLI::ValidationError("--split",
                                 "`auto` stands alone, and needs --topology");
    expandSplit(options.split);
    for (const std::string &input : inputs)
      options.inputs.push_back(NamedPath::parse(input));
    for (const std::string &file : weights)
      options.weights.push_back(NamedPath::parse(file));
  } catch (const CLI::ParseError &error) {
    return reportUsage(app, error);
  }
  return std::nullopt;
}

} // namespace
} // namespace weir

int main(int argc, char **argv) {
  llvm::InitLLVM crashHandlers(argc, argv);
  llvm::setBugReportMsg("This is a bug in Weir. Please report it.\n");
  weir::CompileOptions options;
  if (std::optional<int> status = weir::parseOptions(argc, argv, options))
    return *status;
  return weir::compile(std::move(options)) ? EXIT_SUCCESS : EXIT_FAILURE;
}
