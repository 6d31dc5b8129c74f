//===- weir-run.cpp - The command line ------------------------------------===//
// Ctrl-C keeps its default action, which ends the process at once. That is safe
// because no file gets its name until it is whole.

#include "runtime/tools/common/CommandLine.h"
#include "runtime/tools/common/Units.h"
#include "runtime/tools/weir-run/Run.h"

namespace {

constexpr const char *kExamples = R"(Examples:
  weir-run model.weir --input x.npy --output y.npy
  weir-run gpt2.weir --function decode --weights model.safetensors \
      --device cpu:threads=2,cpu:threads=2 --input token.npy
  weir-run model.weir --input x.npy --expect y.npy --rtol 1e-3
  mpirun -n 2 weir-run model.weir --distributed --device cuda:local --input x.npy
  weir-run model.weir --input random --benchmark 5 --trace trace.json
  weir-run encoder.weir --input random --dim batch=8 --dim length=128)";

void declareOptions(CLI::App &app, weir::run::Options &options) {
  auto addFiles = [&](const char *name, auto &files, const char *help) {
    app.add_option(name, files, help)
        ->option_text("FILE")
        ->allow_extra_args(false);
  };
  auto addSeconds = [&](const char *name, auto &seconds, const char *help) {
    app.add_option(name, seconds, help)
        ->option_text("SECONDS")
        ->check(weir::checkSeconds);
  };
  app.add_option("MODULE", options.module, "A file from weir-compile")
      ->option_text(" ")
      ->required();
  app.add_option("--function", options.function,
                 "What to call (default: the only function, or main)")
      ->option_text("NAME");
  app.add_option("--device", options.devices,
                 "driver[:ordinal][:key=value]..., separated by commas\n"
                 "(default: as many as the module needs)")
      ->option_text("LIST");
  addFiles("--weights", options.weights,
           "A safetensors file, an index or a folder; may be repeated");
  addFiles("--input", options.inputs,
           "A .npy file for each input, in order, or `random`.\n"
           "A lone `random` stands for all inputs");
  app.add_flag("--new-state", options.hasNewState,
               "Pass zeros for the state, which --input then leaves out");
  app.add_option("--dim", options.dimensions,
                 "The value of a dimension in random inputs (default: the\n"
                 "largest); may be repeated")
      ->option_text("NAME=N")
      ->allow_extra_args(false);
  addFiles("--output", options.outputs,
           "A .npy file for each result (default: print a summary)");
  addFiles("--expect", options.expected,
           "A .npy file for each result; fail unless they agree");
  auto addTolerance = [&](const char *name, double &value, const char *help) {
    app.add_option(name, value, help)
        ->option_text("X")
        ->check([](const std::string &word) {
          double number = -1;
          return CLI::detail::lexical_cast(word, number) && number >= 0
                     ? ""
                     : "found " + word +
                           ", expected a number that is not negative";
        })
        ->needs("--expect");
  };
  addTolerance("--rtol", options.tolerance.relative,
               "Allow this share of an expected value (default: 1e-4)");
  addTolerance("--atol", options.tolerance.absolute,
               "And this much besides (default: 1e-4)");
  addSeconds("--benchmark", options.benchmarkSeconds,
             "Repeat the call for this long, and print its times as JSON");
  app.add_option("--trace", options.trace,
                 "Write a Perfetto trace, and print the costliest dispatches")
      ->option_text("FILE");
  app.add_flag("--distributed", options.isDistributed,
               "Run with the other processes that mpirun or srun launched.\n"
               "--device names this one's devices, or none");
  addSeconds("--timeout", options.timeoutSeconds,
             "Fail if no result arrives for this long. With --distributed,\n"
             "if no process makes progress (default: 300)");
  app.footer(kExamples);
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Calls a function of a Weir module.", "weir-run");
  weir::run::Options options;
  declareOptions(app, options);
  try {
    weir::parseCommandLine(app, argc, argv);
  } catch (const CLI::ParseError &error) {
    return weir::reportUsage(app, error);
  }

  weir::run::Session session;
  weir::Status status;
  try {
    status = weir::run::run(options, session);
  } catch (...) {
    status = weir::currentException();
  }
  status = session.finish(status);
  if (status.ok())
    return 0;
  std::fflush(stdout);
  std::fprintf(stderr, "weir-run: error: %s\n", status.message().c_str());
  // Closing the devices would wait for a kernel that may still be running.
  std::_Exit(EXIT_FAILURE);
}
