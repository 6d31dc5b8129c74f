//===- Views.h - What DLPack and shards do with a tensor's buffers --------===//

#pragma once

#include "runtime/api/Errors.h"
#include "runtime/hal/Interop.h"

namespace weir::api {

using View = vm::Tensor::View;

/// The error for a copy that `WEIR_COPY_NEVER` forbids.
Status refuseCopy(std::string_view reason);
Status checkCopyMode(weir_copy copy);

/// Queues `copy` from `source`, which is on the device at `index`, to a new
/// array of `type` there. Waits until the source's own work has been queued.
Result<View> copyOnDevice(const Ref<const vm::DeviceSet> &devices, size_t index,
                          const View &source, const hal::StridedCopy &copy,
                          const io::TensorType &type);
/// Waits for `source`, an array of `type`, and copies it to a new buffer on the
/// device at `index`.
Result<View> copyToDevice(const vm::DeviceSet &devices, size_t index,
                          const View &source, const io::TensorType &type);

/// Lets `takeBuffer` find the pools of `devices`, for as long as they are open.
void enrol(const Ref<const vm::DeviceSet> &devices);
/// As `vm::takeTensorBuffer`, for a device that may have outlived its set.
Result<Ref<hal::Buffer>> takeBuffer(hal::Device &device,
                                    const io::TensorType &type);

/// Has `stream` wait for `point`. The host waits until the work has been
/// queued on a GPU, or else until it has ended.
Status holdUp(hal::Interop &interop, hal::Interop::Stream stream,
              const hal::TimePoint &point, std::chrono::nanoseconds timeout);

} // namespace weir::api
