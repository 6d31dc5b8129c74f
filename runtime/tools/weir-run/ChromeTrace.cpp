//===- ChromeTrace.cpp - Writes a profile in the Trace Event Format -------===//
// Each queue of a device is a thread. A run of a partition is a slice, with its
// commands as slices inside it, and a wait is a flow from one run to another.

#include "runtime/tools/weir-run/Profile.h"

#include <nlohmann/json.hpp>

namespace weir::run {
namespace {

using Json = nlohmann::json;

double toUs(int64_t ns) { return static_cast<double>(ns) / 1e3; }

Json makeEvent(std::string_view phase, std::string_view name, size_t track) {
  return {{"ph", phase}, {"name", name}, {"pid", 1}, {"tid", track}};
}

Json makeName(std::string_view kind, size_t track, std::string_view name) {
  Json event = makeEvent("M", kind, track);
  event["args"]["name"] = name;
  return event;
}

Json makeSlice(std::string_view category, std::string_view name, size_t track,
               int64_t beginNs, int64_t endNs) {
  Json event = makeEvent("X", name, track);
  event["cat"] = category;
  event["ts"] = toUs(beginNs);
  event["dur"] = toUs(endNs - beginNs);
  return event;
}

Json makeCommand(const Profile &profile, const Profile::Command &command,
                 size_t track) {
  Json event =
      makeSlice(command.category, concat(command.name, " ", command.location),
                track, command.beginNs, command.endNs);
  Json &args = event["args"];
  auto addAmount = [&](const char *name, const char *rateName,
                       uint64_t amount) {
    args[name] = amount;
    if (int64_t ns = command.endNs - command.beginNs;
        ns > 0 && profile.hasRate(command))
      args[rateName] = 1e9 * amount / ns;
  };
  args["source"] = command.location;
  if (command.category == "dispatch")
    args["kernel"] = command.name;
  if (!command.layer.empty())
    args["layer"] = command.layer;
  if (command.hasSize())
    addAmount("bytes", "bytes_per_second", command.sizeBytes);
  if (const schema::Kernel *kernel = command.kernel) {
    args["kind"] = profile.getKind(command);
    args["shapes"] = profile.describeShapes(*kernel);
    addAmount("operations", "flops_per_second", kernel->work()->operations());
  }
  return event;
}

Json makeArrowEnd(std::string_view phase, size_t id, size_t track,
                  int64_t timeNs) {
  Json event = makeEvent(phase, "wait", track);
  event["cat"] = "wait";
  event["id"] = id;
  event["ts"] = toUs(timeNs);
  event["bp"] = "e"; // Binds to the slice that encloses this time.
  return event;
}

} // namespace

std::string Profile::toChromeTrace() const {
  // Events are written one at a time, as a tree of them all would be huge.
  std::string text;
  auto add = [&](const Json &event) {
    text += text.empty() ? "{\"traceEvents\": [\n" : ",\n";
    text += event.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  add(makeName("process_name", 0, function));
  for (size_t device = 0; device < devices.size(); ++device)
    add(makeName("thread_name", device, devices[device]));

  // The tracks of the Transfer queues that are used follow the devices' own.
  auto getTrack = [&](const Run &run) {
    return run.device + (run.onTransferQueue ? devices.size() : 0);
  };
  std::vector<bool> isNamed(devices.size());
  size_t arrowCount = 0;
  for (const Run &run : runs) {
    size_t track = getTrack(run);
    if (run.onTransferQueue && !isNamed[run.device]) {
      isNamed[run.device] = true;
      add(makeName("thread_name", track,
                   devices[run.device] + ", transfer queue"));
    }
    add(makeSlice("partition", concat("partition ", run.partition), track,
                  run.beginNs, run.endNs));
    for (const Command &command : run.commands)
      add(makeCommand(*this, command, track));
    for (size_t wait : run.waits) {
      const Run &earlier = runs[wait];
      add(makeArrowEnd("s", ++arrowCount, getTrack(earlier),
                       earlier.endNs - 1));
      add(makeArrowEnd("f", arrowCount, track, run.beginNs));
    }
  }
  return text + "\n]}\n";
}

} // namespace weir::run
