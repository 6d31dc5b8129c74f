//===- Driver.h - From the names of devices to open ones ------------------===//

#pragma once

#include "runtime/hal/Device.h"

namespace weir::hal {

/// One `key=value` of a device's name.
struct DeviceOption {
  std::string_view key;
  std::string_view value;

  /// The value as an integer in the given range, or an error that names it.
  Result<uint64_t> asInteger(uint64_t min, uint64_t max) const;
};

/// Kinds of GPU, the preferred first.
enum class GpuKind : uint8_t { Discrete, Integrated, Software };

/// A kind of device. Any thread may call its functions.
struct Driver {
  std::string_view name;
  /// The driver's option keys, besides `memory` and `stress`, which all drivers
  /// take.
  std::span<const std::string_view> optionKeys;
  /// How many physical devices there are, or `Unavailable` and the reason.
  Result<uint32_t> (*countDevices)();
  /// Opens a new logical device on a physical one. `ordinal` is in range, and
  /// `options` has only `optionKeys`, each at most once. The driver may lower
  /// the memory limit in `info` to what the hardware has.
  Result<Ref<Device>> (*open)(uint32_t ordinal, DeviceInfo info,
                              std::span<const DeviceOption> options);
  /// Takes an ordinal that is in range. The pointer is null if the devices are
  /// not GPUs.
  GpuKind (*getGpuKind)(uint32_t ordinal) = nullptr;
};

/// The ordinals that Weir chooses among, best first: discrete GPUs before
/// integrated ones, and software devices only if there is no real one.
/// `Unavailable` if there is none.
Result<std::vector<uint32_t>> rankDevices(const Driver &driver);

/// This process's rank on its host, as the launcher gives it, or else zero.
uint64_t rankOnHost();

/// Opens a logical device for each name in a comma-separated list of
/// `driver[:ordinal][:key=value]...`. The ordinal may be `all` for those of
/// `rankDevices`, or `local` for the one of them at `rankOnHost`. Any thread
/// may call it. `InvalidArgument` for a malformed name; `Unavailable` for a
/// missing device.
Result<std::vector<Ref<Device>>> openDevices(std::span<const Driver> drivers,
                                             std::string_view names);

} // namespace weir::hal
