//===- Control.h - What the test double offers besides CUDA's API ---------===//

#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// Replaces all settings, as if `WEIR_CUDA_DOUBLE` had been `settings`.
void weirDoubleConfigure(const char *settings);
/// How often a function has been called, or for `kernel` how many have started.
/// `bytes between GPUs` counts copies, and `bytes through NCCL` its messages.
uint64_t weirDoubleCount(const char *name);

/// Tells the simulated clock what one launch of the kernel does.
void weirDoubleSetWork(const char *kernel, double operations, double sizeBytes,
                       bool usesTensorCores);
/// The simulated clock's time for `now`. For `computing`, `communicating` and
/// `overlapped`, which is both at once, the time spent so, summed over the
/// GPUs.
double weirDoubleSeconds(const char *name);
}
#pragma GCC visibility pop
