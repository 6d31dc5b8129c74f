#include "runtime/topology/Topology.h"

#include "runtime/base/System.h"

#include <algorithm>
#include <map>

#include <sys/utsname.h>

namespace weir::topology {

Process Process::describe(std::span<const Ref<hal::Device>> devices) {
  utsname system{};
  ::uname(&system);
  Process self{system.nodename, readSetting("/proc/sys/kernel/random/boot_id")};
  if (self.bootId.empty())
    self.bootId = self.host;
  for (const Ref<hal::Device> &device : devices)
    self.devices.push_back(device->info());
  return self;
}

Topology::Topology(std::vector<Process> processes)
    : members(std::move(processes)) {
  std::map<std::string_view, uint32_t> sliceOfBoot;
  for (const Process &process : members) {
    owners.insert(owners.end(), process.devices.size(), slices.size());
    slices.push_back(
        sliceOfBoot.emplace(process.bootId, sliceOfBoot.size()).first->second);
    sliceSizes.resize(sliceOfBoot.size());
    ++sliceSizes[slices.back()];
  }
}

const hal::DeviceInfo &Topology::device(uint32_t id) const {
  return members[owners[id]].devices[id - firstDeviceOf(owners[id])];
}

uint32_t Topology::firstDeviceOf(uint32_t process) const {
  return std::ranges::lower_bound(owners, process) - owners.begin();
}

std::optional<uint32_t> Topology::processesPerSlice() const {
  for (uint32_t size : sliceSizes)
    if (size != sliceSizes[0])
      return std::nullopt;
  return sliceSizes[0];
}

std::optional<uint32_t> Topology::devicesPerProcess() const {
  for (const Process &process : members)
    if (process.devices.size() != members[0].devices.size())
      return std::nullopt;
  return members[0].devices.size();
}

} // namespace weir::topology
