#include "runtime/vm/DeviceSet.h"

#include "runtime/hal/Remote.h"
#include "runtime/schema/FileFormat.h"
#include "runtime/topology/Exchange.h"
#include "runtime/vm/Scheduler.h"

#include <algorithm>

namespace weir::vm {
namespace {

using Devices = std::vector<Ref<hal::Device>>;

bool meetsRequirements(hal::Device &device, const schema::Target &target) {
  std::vector<std::string> requirements;
  for (const flatbuffers::String *requirement : *target.requirements())
    requirements.push_back(requirement->str());
  return device.load(/*image=*/{}, requirements, /*kernels=*/{}).ok();
}

/// Opens `count` devices for `target`: distinct GPUs, best first, and the same
/// GPUs again if there are too few. Other processes on this host have taken the
/// first `takenCount`.
Result<Devices> openForTarget(std::span<const hal::Driver> drivers,
                              const schema::Target &target, uint32_t count,
                              uint32_t takenCount) {
  std::string_view driverName = target.name()->string_view();
  auto driver = std::ranges::find(drivers, driverName, &hal::Driver::name);
  Devices devices;
  std::string fallback(driverName);
  if (driver != drivers.end() && driver->getGpuKind) {
    WEIR_ASSIGN(std::vector<uint32_t> ranked, hal::rankDevices(*driver));
    auto nameAt = [&](size_t index) {
      return concat(driverName, ":",
                    ranked[(takenCount + index) % ranked.size()]);
    };
    // A GPU that lacks what the kernels need is skipped. If all GPUs do, the
    // best one is opened anyway, and reports what it lacks.
    fallback = nameAt(0);
    for (size_t i = 0; i < ranked.size() && devices.size() < count; ++i)
      if (Result<Devices> opened = hal::openDevices(drivers, nameAt(i));
          opened.ok() && meetsRequirements(*opened->front(), target))
        devices.push_back(opened->front());
  }
  for (size_t i = 0; devices.size() < count; ++i) {
    const std::string &name =
        i < devices.size() ? devices[i]->info().name : fallback;
    WEIR_ASSIGN(Devices opened, hal::openDevices(drivers, name));
    devices.push_back(opened.front());
  }
  return devices;
}

} // namespace

Result<Ref<const DeviceSet>>
DeviceSet::open(std::span<const hal::Driver> drivers, std::string_view names,
                const Ref<hal::Communicator> &communicator) {
  if (communicator && names == "none")
    return join({}, communicator);
  WEIR_ASSIGN(auto devices, hal::openDevices(drivers, names));
  return join(devices, communicator);
}

Result<Ref<const DeviceSet>>
DeviceSet::openDefault(std::span<const hal::Driver> drivers,
                       const Module &module,
                       const Ref<hal::Communicator> &communicator) {
  uint32_t total = module.metadata().device_count();
  uint32_t processes = communicator ? communicator->processCount() : 1;
  uint32_t process = communicator ? communicator->process() : 0;
  auto firstDeviceOf = [&](uint32_t index) {
    return index * (total / processes) + std::min(index, total % processes);
  };
  uint32_t count = firstDeviceOf(process + 1) - firstDeviceOf(process);
  if (count == 0)
    return join({}, communicator);
  // Processes that share a host spread out over its GPUs.
  uint32_t firstOnHost =
      process - std::min<uint64_t>(hal::rankOnHost(), process);
  uint32_t takenCount = firstDeviceOf(process) - firstDeviceOf(firstOnHost);

  std::string causes;
  for (const schema::Target *target : *module.metadata().targets()) {
    auto devices = openForTarget(drivers, *target, count, takenCount);
    if (devices.ok())
      return join(*devices, communicator);
    causes += concat("\n  ", target->name()->string_view(), ": ",
                     devices.status().message());
  }
  return makeError(ErrorCode::Unavailable,
                   "none of the module's targets is available:", causes);
}

Result<Ref<const DeviceSet>>
DeviceSet::join(std::span<const Ref<hal::Device>> local,
                const Ref<hal::Communicator> &communicator) {
  auto own = topology::Process::describe(local);
  WEIR_ASSIGN(topology::Topology all,
              communicator ? topology::exchange(*communicator, std::move(own))
                           : topology::Topology({std::move(own)}));
  auto set = std::make_shared<DeviceSet>(std::move(all), communicator);
  // Each queue's transfers have a tag of their own.
  static_assert(hal::Communicator::FirstQueue + schema::kMaxDeviceCount <=
                hal::Transport::kMaxTag);
  if (size_t count = set->topology().deviceCount();
      count > schema::kMaxDeviceCount)
    return makeError(ErrorCode::Unsupported, "found ", count,
                     " devices in all processes, expected at most ",
                     schema::kMaxDeviceCount);
  for (uint32_t process : set->topology().processOfDevices()) {
    uint32_t id = set->size();
    Ref<hal::Device> device;
    if (process == set->process()) {
      device = local[id - set->topology().firstDeviceOf(process)];
    } else {
      hal::DeviceInfo info = set->topology().device(id);
      info.remoteProcess = process;
      device = hal::makeRemoteDevice(std::move(info), communicator);
    }
    WEIR_ASSIGN(Ref<hal::Queue> compute, hal::Queue::create(device, id));
    // Where tags run out, one queue serves as both, which is always correct.
    Ref<hal::Queue> transfer = compute;
    if (uint32_t second = set->topology().deviceCount() + id;
        hal::Communicator::FirstQueue + second <= hal::Transport::kMaxTag) {
      WEIR_ASSIGN(transfer,
                  hal::Queue::create(device, second, hal::QueueKind::Transfer));
    }
    set->members.push_back({device,
                            {std::move(compute), std::move(transfer)},
                            std::make_shared<BufferPool>(device)});
  }
  set->callScheduler = std::make_shared<Scheduler>(set->size());
  if (communicator)
    communicator->watchProgress(
        [&devices = *set] { return devices.countLocalProgress(); });
  return set;
}

DeviceSet::~DeviceSet() {
  if (sharedCommunicator)
    sharedCommunicator->watchProgress(nullptr);
}

/// Allocations are what shows progress while weights are loaded.
uint64_t DeviceSet::countLocalProgress() const {
  uint64_t count = 0;
  for (const Member &member : members)
    if (!member.device->isRemote())
      count += member.queues[0]->progress() + member.queues[1]->progress() +
               member.device->memoryUse().allocationCount;
  return count;
}

Status DeviceSet::checkCount(const Module &module) const {
  uint32_t needed = module.metadata().device_count();
  if (needed == 1 || needed == size())
    return {};
  std::string names;
  for (const schema::Function *function : *module.metadata().functions())
    names += concat(names.empty() ? "'" : ", '",
                    function->name()->string_view(), "'");
  std::string shares;
  if (sharedCommunicator)
    for (const topology::Process &each : allDevices.processes())
      shares += concat(shares.empty() ? "" : " + ", each.devices.size());
  return makeError(
      ErrorCode::InvalidArgument, "found ", size(),
      size() == 1 ? " device" : " devices",
      sharedCommunicator ? concat(" in all processes (", shares, ")") : "",
      ", expected ", needed, " devices to run ", names,
      "; a device that is named twice counts twice");
}

std::string DeviceSet::describe(size_t index) const {
  const hal::DeviceInfo &info = members[index].device->info();
  return concat("device ", index, " (", info.name,
                info.remoteProcess ? concat(" in process ", *info.remoteProcess)
                                   : "",
                ")");
}

} // namespace weir::vm
