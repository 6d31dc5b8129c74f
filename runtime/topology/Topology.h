//===- Topology.h - Which devices there are, and in which processes -------===//

#pragma once

#include "runtime/hal/Device.h"

namespace weir::topology {

inline constexpr uint32_t kFormatVersion = 1;

/// One process and its devices.
struct Process {
  /// Describes the calling process, which has opened `devices`.
  static Process describe(std::span<const Ref<hal::Device>> devices);

  std::string host;
  /// Processes with the same boot id run under one kernel, and form a slice.
  std::string bootId;
  std::vector<hal::DeviceInfo> devices;
};

/// Devices are numbered in the order of their processes, and slices in the
/// order of their first processes. Immutable.
class Topology {
public:
  /// `processes` must not be empty.
  explicit Topology(std::vector<Process> processes);

  /// `InvalidArgument` says what is wrong, and where. Numbers that follow from
  /// the list of processes are not read.
  static Result<Topology> fromJson(std::string_view text);
  static Result<Topology> load(const std::string &path);
  std::string toJson() const;

  std::span<const Process> processes() const { return members; }
  uint32_t sliceOf(uint32_t process) const { return slices[process]; }
  uint32_t sliceCount() const { return sliceSizes.size(); }

  uint32_t deviceCount() const { return owners.size(); }
  const hal::DeviceInfo &device(uint32_t id) const;
  /// The process that owns each device.
  std::span<const uint32_t> processOfDevices() const { return owners; }
  uint32_t firstDeviceOf(uint32_t process) const;

  /// These two return nothing if the slices, or the processes, differ in size.
  std::optional<uint32_t> processesPerSlice() const;
  std::optional<uint32_t> devicesPerProcess() const;

private:
  std::vector<Process> members;
  std::vector<uint32_t> slices, sliceSizes, owners;
};

} // namespace weir::topology
