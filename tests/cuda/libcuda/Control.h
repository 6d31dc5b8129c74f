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

/// A launch of which only `blocks` blocks run, evenly spread over the grid.
/// Each parameter is a new buffer that has zeros after its first word.
struct WeirDoubleSample {
  uint32_t grid[3];
  uint32_t threads, dynamicSharedBytes, blocks, bufferCount;
  const uint64_t *bufferBytes;
  const uint32_t *firstWords;
};

/// What the instructions on one line of PTX did. `Counters.h` has the terms.
struct WeirDoubleCounts {
  uint64_t requests, sectors, usedBytes, wavefronts, bankConflicts;
  /// The size of the largest buffer that the line touched.
  uint64_t bufferBytes;
};

/// Runs the one kernel in `ptx`, and adds to `byLine`, which is indexed by line
/// numbers from 1. Needs no context.
void weirDoubleProfile(const char *ptx, const WeirDoubleSample *sample,
                       WeirDoubleCounts *byLine);
}
#pragma GCC visibility pop
