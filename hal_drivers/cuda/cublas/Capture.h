//===- Capture.h - A library's launches, as a graph -----------------------===//

#pragma once

#include "hal_drivers/cuda/Context.h"

#include <functional>

namespace weir::hal::cuda {

/// While one lives, this thread may allocate and load code without spoiling a
/// capture that the application has begun on another thread.
class RelaxedCaptureMode {
public:
  RelaxedCaptureMode() { api().ThreadExchangeStreamCaptureMode(&other); }
  RelaxedCaptureMode(const RelaxedCaptureMode &) = delete;
  RelaxedCaptureMode &operator=(const RelaxedCaptureMode &) = delete;
  ~RelaxedCaptureMode() { api().ThreadExchangeStreamCaptureMode(&other); }

private:
  CUstreamCaptureMode other = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// The work that `queue` gives `stream`, which must serve only for captures.
/// Null if the GPU's `CaptureGate` is closed. Fails if the body of a
/// conditional node could not hold that work. The context must be current.
Result<Graph> captureGraph(const Ref<const Context> &context, CUstream stream,
                           const std::function<Status()> &queue);

} // namespace weir::hal::cuda
