//===- Processes.cpp - Joining other processes, and the topology ----------===//

#include "runtime/api/Views.h"
#include "runtime/hal/DriverRegistry.h"
#include "runtime/hal/Remote.h"

#include <algorithm>

using namespace weir;
using namespace weir::api;

namespace {

constexpr std::chrono::minutes kDefaultTimeout(5);

/// A `weir_topology`, with all that it points to outside the device set.
struct ReflectedTopology : weir_topology {
  explicit ReflectedTopology(const vm::DeviceSet &set);
  void addDevice(const hal::DeviceInfo &device, size_t process);

  std::deque<weir_process_info> processInfos;
  std::deque<weir_device_info> deviceInfos;
  std::deque<std::vector<const char *>> capabilityLists;
  std::vector<const weir_process_info *> processList;
  std::vector<const weir_device_info *> deviceList;
};

ReflectedTopology::ReflectedTopology(const vm::DeviceSet &set) {
  const topology::Topology &all = set.topology();
  for (const topology::Process &process : all.processes()) {
    size_t index = processList.size();
    processInfos.push_back({process.host.c_str(), process.bootId.c_str(),
                            all.sliceOf(index), deviceList.size(),
                            process.devices.size()});
    processList.push_back(&processInfos.back());
    for (const hal::DeviceInfo &device : process.devices)
      addDevice(device, index);
  }
  static_cast<weir_topology &>(*this) = {set.process(),
                                         all.sliceCount(),
                                         all.processesPerSlice().value_or(0),
                                         all.devicesPerProcess().value_or(0),
                                         processList.size(),
                                         processList.data(),
                                         deviceList.size(),
                                         deviceList.data()};
}

void ReflectedTopology::addDevice(const hal::DeviceInfo &device,
                                  size_t process) {
  std::vector<const char *> &names = capabilityLists.emplace_back();
  for (const std::string &capability : device.capabilities)
    names.push_back(capability.c_str());
  deviceInfos.push_back(
      {process, device.name.c_str(), device.driver.c_str(), device.ordinal,
       device.model.c_str(), device.memoryLimitBytes, names.size(),
       names.data(), device.peerOrdinals.size(), device.peerOrdinals.data()});
  deviceList.push_back(&deviceInfos.back());
}

} // namespace

weir_devices::weir_devices(Ref<const vm::DeviceSet> set)
    : set(std::move(set)),
      topology(std::make_shared<ReflectedTopology>(*this->set)) {
  enrol(this->set);
}

const weir_topology *weir_devices_get_topology(const weir_devices *devices) {
  return devices->topology.get();
}

weir_error *weir_devices_join(const char *list, const weir_module *module,
                              const weir_join_options *options,
                              weir_devices **out_devices) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_devices, "out_devices"));
    WEIR_TRY(checkOptions(options, sizeof(*options)));
    weir_join_options chosen = options ? *options : weir_join_options{};
    std::chrono::nanoseconds timeout(
        std::min<uint64_t>(chosen.timeout_ns, hal::kForever.count()));
    WEIR_ASSIGN(
        Ref<hal::Communicator> communicator,
        hal::connectProcesses(chosen.mpi_communicator,
                              chosen.timeout_ns ? timeout : kDefaultTimeout));
    return hal::failTogether(communicator, [&] {
      return openDevices(list, module, communicator, out_devices);
    });
  });
}

weir_error *weir_devices_leave(const weir_devices *devices) {
  return guard([&]() -> Status {
    WEIR_TRY(require(devices, "devices"));
    const auto &communicator = devices->set->communicator();
    return communicator ? communicator->leave() : Status();
  });
}

void weir_devices_abort(const weir_devices *devices, const char *reason) {
  weir_error_free(guard([&]() -> Status {
    WEIR_TRY(require(devices, "devices"));
    const auto &communicator = devices->set->communicator();
    if (!communicator)
      return {};
    communicator->fail(
        makeError(ErrorCode::Cancelled, reason ? reason : "it was aborted"));
    return communicator->leave();
  }));
}

weir_error *weir_tensor_gather(const weir_devices *devices,
                               const weir_tensor *tensor, size_t process,
                               size_t size_bytes, void *out_data) {
  auto gather = [&]() -> Status {
    const vm::DeviceSet &set = *devices->set;
    WEIR_TRY(require(tensor, "tensor"));
    size_t count = set.topology().processes().size();
    if (process != WEIR_EVERY_PROCESS && process >= count)
      return makeError(ErrorCode::InvalidArgument, "found process ", process,
                       ", expected one below ", count);
    bool receives = process == WEIR_EVERY_PROCESS || process == set.process();
    if (receives && size_bytes > 0)
      WEIR_TRY(require(out_data, "out_data"));
    std::span bytes(static_cast<std::byte *>(out_data), size_bytes);
    if (!set.communicator())
      return unwrap(tensor)->read(bytes);
    return unwrap(tensor)->gather(
        *set.communicator(),
        process == WEIR_EVERY_PROCESS ? hal::kEveryProcess : process, bytes);
  };
  return guard([&]() -> Status {
    WEIR_TRY(require(devices, "devices"));
    return hal::failTogether(devices->set->communicator(), gather);
  });
}
