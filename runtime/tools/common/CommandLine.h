//===- CommandLine.h - How all of Weir's tools read their options ---------===//
// Inline, because each file that includes CLI11 takes seconds to compile.

#pragma once

#include "runtime/base/Spelling.h"

#include <CLI/CLI.hpp>

namespace weir {

/// Adds `--version`, and parses. Catch `CLI::ParseError` for `reportUsage`.
inline void parseCommandLine(CLI::App &app, int argc, char **argv) {
  app.set_version_flag("--version", app.get_name() + " " WEIR_TOOL_VERSION,
                       "Print the version and exit");
  app.parse(argc, argv);
}

/// Prints the help, the version or the mistake, and gives the exit status.
inline int reportUsage(const CLI::App &app, const CLI::ParseError &error) {
  constexpr int kWrongUsage = 2;
  if (error.get_exit_code() == 0)
    return app.exit(error);
  std::string mistake = error.what();
  if (dynamic_cast<const CLI::ExtrasError *>(&error))
    mistake += ". An option takes one value; repeat it to give several";
  // An unknown option is the likely cause of whatever else is wrong.
  for (const std::string &word : app.remaining()) {
    if (!word.starts_with("--") || word == "--")
      continue;
    std::string flag = word.substr(0, word.find('='));
    Suggestion suggestion(flag);
    for (const CLI::Option *option : app.get_options())
      for (const std::string &name : option->get_lnames())
        suggestion.consider("--" + name);
    mistake = "unknown option '" + flag + "'" + suggestion.str();
    break;
  }
  std::fprintf(stderr, "%s: error: %s\nRun with --help for examples.\n",
               app.get_name().c_str(), mistake.c_str());
  return kWrongUsage;
}

} // namespace weir
