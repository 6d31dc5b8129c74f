//===- DoubleTest.h - What the tests of the CUDA driver share -------------===//

#pragma once

#include "runtime/hal/NativeQueue.h"
#include "tests/cuda/libcuda/Control.h"
#include "tests/runtime/hal/HalTest.h"

namespace weir::hal {

inline Bench benchOn(const char *name) {
  return Bench({name, WEIR_CUDA_HAL_KERNELS});
}

inline NativeQueue &streamOf(const Bench &bench,
                             QueueKind kind = QueueKind::Compute) {
  return *bench.device->nativeQueue(kind);
}

/// Waits for all that the stream has been given.
inline Status finish(NativeQueue &stream) {
  WEIR_ASSIGN(Ref<const Fence> fence, stream.makeFence());
  return fence->wait();
}

/// How often the double has seen something since this was made.
struct Counter {
  const char *name;
  uint64_t before = weirDoubleCount(name);

  uint64_t count() const { return weirDoubleCount(name) - before; }
  bool reaches(uint64_t wanted) const {
    auto deadline = std::chrono::steady_clock::now() + kTestTimeout;
    while (count() < wanted && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return count() == wanted;
  }
};

} // namespace weir::hal
