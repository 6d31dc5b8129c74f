//===- CaptureGate.h - Whether Weir may capture streams on a GPU ----------===//
// While any stream is being captured, in any mode, CUDA fails each call that
// synchronises its context, from any thread. So Weir captures only until there
// is a sign that other code uses the GPU.

#pragma once

#include "hal_drivers/cuda/Api.h"

#include <atomic>
#include <mutex>

namespace weir::hal::cuda {

/// Shared by all logical devices of a GPU. Threading: any thread may use it.
class CaptureGate {
public:
  /// The caller must not have retained the GPU's primary context yet.
  static Result<Ref<CaptureGate>> of(CUdevice gpu);

  /// Only the owner of this lock may capture. It owns nothing if the gate is
  /// closed, and then nobody may.
  std::unique_lock<std::mutex> enter();
  /// Waits for a capture in progress, and allows no more.
  void close();
  /// Says that a library of Weir's will keep the primary context active.
  void expectToStayActive() { staysActive = true; }

private:
  std::mutex mutex;
  std::atomic<bool> isClosed = false, staysActive = false;
};

} // namespace weir::hal::cuda
