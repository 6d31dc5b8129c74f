//===- Devices.h - Where placement put each value -------------------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

namespace weir {

/// The logical device of a function's argument or result, of a global, and of
/// the results of every op in a function but control flow and terminators.
inline constexpr StringLiteral kDeviceAttr = "weir.device";
/// On a loop or a branch: an array with the device of each result. A loop's
/// block arguments are on the devices of its results.
inline constexpr StringLiteral kDevicesAttr = "weir.devices";
/// On a global that only other globals read, and that is freed once they exist.
inline constexpr StringLiteral kTemporaryAttr = "weir.temporary";
/// On the module: how many logical devices it needs.
inline constexpr StringLiteral kDeviceCountAttr = "weir.device_count";
/// On a target's copy of the program: the target limits the size of a buffer,
/// so the runtime must be able to cut each arena into several buffers.
inline constexpr StringLiteral kLimitsBuffersAttr = "weir.limits_buffers";

/// The most devices that a program may name.
inline constexpr int64_t kMaxDeviceCount = 1024;

/// The logical device that `place-on-devices` chose.
int64_t getDevice(Value value);
int64_t getDevice(Operation *op);

void setDevice(Operation *op, int64_t device);

} // namespace weir
