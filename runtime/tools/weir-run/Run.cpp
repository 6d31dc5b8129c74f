#include "runtime/tools/weir-run/Run.h"

#include "runtime/base/System.h"
#include "runtime/base/WriteFile.h"
#include "runtime/io/Npy.h"
#include "runtime/tools/common/Overwrites.h"
#include "runtime/tools/weir-run/Profile.h"
#include "runtime/tools/weir-run/Summary.h"

#include <algorithm>

namespace weir::run {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// Each process but the first adds its number, as in `trace.1.json`.
std::string getTracePath(std::string path, uint32_t process) {
  if (process != 0)
    path.insert(path.size() - (path.ends_with(".json") ? 5 : 0),
                concat(".", process));
  return path;
}

Status checkOverwrites(const Options &options, uint32_t process) {
  if (options.outputs.empty() && !options.trace)
    return {};
  OverwriteCheck files;
  files.addInput("the module", options.module);
  for (const std::string &path : options.weights)
    files.addWeights(path);
  for (const std::string &path : options.expected)
    files.addInput("--expect", path);
  for (const std::string &path : options.outputs)
    WEIR_TRY(files.addOutput("--output", path));
  // Inputs are added after the outputs, since a result may replace an input, as
  // a new state replaces the old one.
  for (const std::string &path : options.inputs)
    if (path != "random")
      files.addInput("--input", path);
  if (options.trace)
    return files.addOutput("--trace", getTracePath(*options.trace, process));
  return {};
}

/// Writes the results to `paths`, or summarises them if there are none.
Status report(const Session &session, std::span<const std::string> paths) {
  for (size_t i = 0; i < session.function().output_count; ++i) {
    const weir_port &port = *session.function().outputs[i];
    io::TensorType type = session.getOutputType(i);
    WEIR_ASSIGN(std::vector<std::byte> bytes, session.read(i));
    if (session.process() != 0)
      continue;
    if (paths.empty())
      std::printf("%s: %s\n", port.name, summarize(type, bytes).c_str());
    else
      WEIR_TRY(io::writeNpy(paths[i], type, bytes));
  }
  return {};
}

/// Compares every result with its `--expect` file.
Status compareResults(const Session &session, const Tolerance &tolerance) {
  std::string problems;
  for (size_t i = 0; i < session.expected().size(); ++i) {
    WEIR_ASSIGN(std::vector<std::byte> bytes, session.read(i));
    if (session.process() != 0)
      continue;
    std::string problem = compare(bytes, session.expected()[i], tolerance);
    if (!problem.empty())
      problems +=
          concat("\n  ", session.function().outputs[i]->name, ": ", problem);
  }
  if (problems.empty())
    return {};
  return makeError(ErrorCode::InvalidArgument,
                   "the results are not as expected:", problems);
}

Status benchmark(Session &session, double seconds) {
  std::vector<double> timesMs;
  WEIR_TRY(session.broadcastFlag(true).status());
  Clock::time_point start = Clock::now();
  for (bool goesOn = true; goesOn;) {
    WEIR_TRY(session.feedBack());
    Clock::time_point begin = Clock::now();
    WEIR_TRY(session.call());
    WEIR_ASSIGN(goesOn,
                session.broadcastFlag(Clock::now() - start <
                                      std::chrono::duration<double>(seconds)));
    timesMs.push_back(Milliseconds(Clock::now() - begin).count());
  }
  if (session.process() != 0)
    return {};
  std::ranges::sort(timesMs);
  size_t runs = timesMs.size();
  std::printf("{\"median_ms\": %.6f, \"min_ms\": %.6f, \"runs\": %zu, "
              "\"load_ms\": %.3f}\n",
              (timesMs[(runs - 1) / 2] + timesMs[runs / 2]) / 2,
              timesMs.front(), runs, Milliseconds(session.loadTime()).count());
  return {};
}

Status writeTrace(const Session &session, const vm::Trace &trace,
                  const std::string &path, std::FILE *stream) {
  WEIR_TRY(session.wait(trace.finished));
  Profile profile =
      Profile::create(session.internals(), session.functionIndex(), trace);
  std::string text = profile.toChromeTrace();
  WEIR_TRY(writeFile(getTracePath(path, session.process()),
                     std::array{io::asBytes(text)}));
  if (session.process() == 0)
    profile.print(stream);
  return {};
}

} // namespace

Status run(const Options &options, Session &session) {
  WEIR_TRY(session.open(options));
  WEIR_TRY(checkOverwrites(options, session.process()));
  WEIR_TRY(session.load(options));
  bool isBenchmark = options.benchmarkSeconds.has_value();
  auto trace = options.trace ? std::make_shared<vm::Trace>() : nullptr;
  WEIR_TRY(session.call(isBenchmark ? nullptr : trace));
  // A benchmark's standard output is JSON and nothing else.
  if (!isBenchmark || !options.outputs.empty())
    WEIR_TRY(report(session, options.outputs));
  WEIR_TRY(compareResults(session, options.tolerance));
  if (!isBenchmark && !options.expected.empty() && session.process() == 0)
    std::puts("The results are as expected.");
  if (isBenchmark)
    WEIR_TRY(benchmark(session, *options.benchmarkSeconds));
  if (isBenchmark && trace) {
    WEIR_TRY(session.feedBack());
    WEIR_TRY(session.call(trace));
  }
  if (trace)
    WEIR_TRY(writeTrace(session, *trace, *options.trace,
                        isBenchmark ? stderr : stdout));
  if (std::fflush(stdout) != 0)
    return systemError("cannot write to", "standard output");
  return {};
}

} // namespace weir::run
