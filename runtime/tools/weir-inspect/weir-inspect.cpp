//===- weir-inspect.cpp - Shows what a module will do, without running it -===//

#include "runtime/base/System.h"
#include "runtime/tools/common/CommandLine.h"
#include "runtime/tools/weir-inspect/Views.h"

#include <cstdio>
#include <cstdlib>

namespace weir::inspect {
namespace {

constexpr const char *kExamples = R"(Examples:
  weir-inspect model.weir
  weir-inspect model.weir --dot | dot -Tsvg -o schedule.svg)";

struct Options {
  std::string path;
  std::optional<std::string> extract;
  bool json = false, dot = false, disassemble = false;
};

/// Returns the exit status if there is nothing more to do.
std::optional<int> parseOptions(int argc, char **argv, Options &options) {
  CLI::App app("Shows a module's totals, memory, partitions and transfers.",
               "weir-inspect");
  app.footer(kExamples);
  app.add_option("module", options.path, "A file from weir-compile")
      ->type_name("FILE")
      ->required();
  CLI::Option *json =
      app.add_flag("--json", options.json, "Print the plan as JSON");
  CLI::Option *dot =
      app.add_flag("--dot", options.dot, "Print the plan for Graphviz to draw")
          ->excludes(json);
  CLI::Option *disassemble =
      app.add_flag("--disassemble", options.disassemble,
                   "Print the bytecode, the kernels and every command")
          ->excludes(json, dot);
  app.add_option("--extract", options.extract,
                 "Write the kernels to this folder, as ELF, SPIR-V or PTX")
      ->type_name("DIR")
      ->excludes(json, dot, disassemble);
  try {
    parseCommandLine(app, argc, argv);
  } catch (const CLI::ParseError &error) {
    return reportUsage(app, error);
  }
  return std::nullopt;
}

Result<std::string> render(const vm::Module &module, const Options &options) {
  if (options.extract)
    return extractKernels(module, options.path, *options.extract);
  if (options.disassemble)
    return disassemble(module);
  Plan plan(module);
  if (options.json)
    return toJson(plan);
  return options.dot ? toDot(plan) : toSummary(plan);
}

Status run(const Options &options) try {
  WEIR_ASSIGN(Ref<const vm::Module> module, vm::Module::load(options.path));
  WEIR_ASSIGN(std::string text, render(*module, options));
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    return systemError("cannot write", "standard output");
  return {};
} catch (...) {
  return currentException();
}

} // namespace
} // namespace weir::inspect

int main(int argc, char **argv) {
  weir::inspect::Options options;
  if (std::optional<int> status = parseOptions(argc, argv, options))
    return *status;
  weir::Status status = run(options);
  if (status.ok())
    return EXIT_SUCCESS;
  std::fprintf(stderr, "weir-inspect: error: %s\n", status.message().c_str());
  return EXIT_FAILURE;
}
