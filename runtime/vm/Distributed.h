//===- Distributed.h - What keeps several processes on one path -----------===//
// All processes run the same bytecode and submit the same work, which is how
// their transfers meet: see `hal/Remote.h`.

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/hal/Device.h"
#include "runtime/vm/module/Module.h"

namespace weir::vm {

/// Blocks until all processes have called it, and fails unless they all have
/// the same module.
Status checkSameModule(hal::Communicator &communicator, const Module &module);

/// Starts a check that the previous process's next call is of the same
/// function with the same sizes, and fails the communicator if not. Never
/// waits.
void checkSameCall(const Ref<hal::Communicator> &communicator,
                   const Module &module, uint32_t function,
                   std::span<const int64_t> sizes);

/// Gives every process the scalars that each of them has.
class ScalarExchange {
public:
  /// Starts to fetch the scalar in each range. The local buffers must be ready.
  static Result<ScalarExchange> start(hal::Communicator &communicator,
                                      const hal::Bindings &bindings,
                                      std::span<const hal::Range> ranges);

  /// When these points have been reached, `operator[]` gives each range's
  /// scalar.
  std::span<const hal::TimePoint> arrivals() const { return points; }
  int32_t operator[](size_t index) const { return (*values)[index]; }

private:
  Ref<std::vector<int32_t>> values;
  std::vector<hal::TimePoint> points;
};

/// Fails the communicator when one of `timelines` fails.
void shareFailures(const Ref<hal::Communicator> &communicator,
                   const Ref<hal::Timeline[]> &timelines, size_t count);

} // namespace weir::vm
