//===- weir-topology.cpp - Shows the devices of one process, or of many ---===//

#include "runtime/api/Handles.h"
#include "runtime/base/System.h"
#include "runtime/hal/DriverRegistry.h"
#include "runtime/include/weir/weir.hpp"
#include "runtime/tools/common/CommandLine.h"
#include "runtime/tools/common/Text.h"
#include "runtime/tools/common/Units.h"

namespace weir::topology {
namespace {

constexpr const char *kExamples = R"(Examples:
  weir-topology
  mpirun -n 4 weir-topology --distributed --device cuda:local --json > cluster.json
  weir-compile model.mlir --topology cluster.json -o model.weir)";

struct Options {
  std::optional<std::string> devices;
  bool isDistributed = false, json = false;
  double timeoutSeconds = 0;
};

/// Every device of every driver that can be opened. Says why the rest cannot.
std::string listAllDevices() {
  std::string list;
  for (const hal::Driver &driver : hal::builtInDrivers()) {
    Result<uint32_t> count = driver.countDevices();
    auto explain = [](const Status &status) {
      if (!status.ok())
        std::fprintf(stderr, "weir-topology: note: %s\n",
                     status.message().c_str());
      return status.ok();
    };
    if (!explain(count.status().withContext(concat("no ", driver.name))))
      continue;
    for (uint32_t ordinal = 0; ordinal < *count; ++ordinal)
      if (std::string name = concat(driver.name, ":", ordinal);
          explain(hal::openDevices({&driver, 1}, name).status()))
        list += concat(list.empty() ? "" : ",", name);
  }
  return list;
}

std::string summarize(const Topology &topology) {
  auto each = [](std::optional<uint32_t> count) {
    return count ? concat(*count) : "uneven";
  };
  return concat("slices: ", topology.sliceCount(),
                ", processes in a slice: ", each(topology.processesPerSlice()),
                ", devices in a process: ", each(topology.devicesPerProcess()),
                ", devices in all: ", topology.deviceCount(), "\n");
}

std::string toTable(const Topology &topology) {
  std::vector<TableRow> rows = {
      {"id", "process", "slice", "host", "device", "memory", "peers", "model"}};
  uint32_t index = 0, id = 0;
  for (const Process &process : topology.processes()) {
    std::string number = concat(index), slice = concat(topology.sliceOf(index));
    if (process.devices.empty())
      rows.push_back({"-", number, slice, process.host, "none", "-", "-", "-"});
    for (const hal::DeviceInfo &device : process.devices)
      rows.push_back(
          {concat(id++), number, slice, process.host, device.name,
           formatBytes(device.memoryLimitBytes),
           device.peerOrdinals.empty() ? "-" : join(device.peerOrdinals, ","),
           device.model});
    ++index;
  }
  return summarize(topology) + "\n" + formatTable(rows, "llllllll");
}

Status check(weir_error *error) {
  ErrorPtr owner(error);
  return owner ? owner->status : Status();
}

Status run(const Options &options) try {
  std::string list = options.devices ? *options.devices : listAllDevices();
  weir_join_options join{sizeof(join), nullptr,
                         toNanoseconds(options.timeoutSeconds)};
  DevicesPtr devices;
  WEIR_TRY(
      check(options.isDistributed
                ? weir_devices_join(list.c_str(), nullptr, &join, out(devices))
                : weir_devices_open(list.c_str(), nullptr, out(devices))));
  WEIR_TRY(check(weir_devices_leave(devices.get())));
  if (devices->set->process() != 0)
    return {};
  const Topology &topology = devices->set->topology();
  std::string text = options.json ? topology.toJson() : toTable(topology);
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    return systemError("cannot write", "standard output");
  return {};
} catch (...) {
  return currentException();
}

} // namespace
} // namespace weir::topology

int main(int argc, char **argv) {
  CLI::App app("Shows devices, and the processes and hosts that have them.",
               "weir-topology");
  weir::topology::Options options;
  app.add_option("--device", options.devices,
                 "This process's devices, as for weir-run (default: all)")
      ->option_text("LIST");
  CLI::Option *distributed = app.add_flag(
      "--distributed", options.isDistributed,
      "Join the processes launched with this one; the first prints");
  app.add_option("--timeout", options.timeoutSeconds,
                 "How long to wait for them (default: 300)")
      ->option_text("SECONDS")
      ->check(weir::checkSeconds)
      ->needs(distributed);
  app.add_flag("--json", options.json,
               "Print JSON, with capabilities, for weir-compile --topology");
  app.footer(weir::topology::kExamples);
  try {
    weir::parseCommandLine(app, argc, argv);
  } catch (const CLI::ParseError &error) {
    return weir::reportUsage(app, error);
  }
  weir::Status status = weir::topology::run(options);
  if (status.ok())
    return EXIT_SUCCESS;
  std::fprintf(stderr, "weir-topology: error: %s\n", status.message().c_str());
  // MPI may still be starting on another thread.
  std::_Exit(EXIT_FAILURE);
}
