//===- NativeQueue.h - For drivers that can wait without the host ---------===//
// An optimisation: with a native queue, a submission goes to its driver as soon
// as all that it waits for has gone there too, so the device never idles while
// the host wakes.

#pragma once

#include "runtime/hal/Device.h"

namespace weir::hal {

/// Marks the end of the work that a native queue had been given when it made
/// the fence.
/// Threading: any thread may use it.
class Fence {
public:
  virtual ~Fence() = default;
  /// Returns when that work is done, or with the fault that ended it.
  virtual Status wait() const = 0;
};

/// A driver's stream: runs work in order, and its methods return without
/// waiting for the work.
/// Threading: any thread may ask what it can do. Only the device's `Queue`
/// gives it work, but a thread that loads weights may be in
/// `CommandBuffer::run` at the same time. Ownership: the caller keeps all
/// arguments alive until a later fence is done.
class NativeQueue {
public:
  virtual ~NativeQueue() = default;

  virtual bool canAwait(const Fence &fence) const = 0;
  virtual bool canCopy(const Buffer &source, const Buffer &destination) = 0;

  virtual Status await(const Fence &fence) = 0;
  virtual Status start(const CommandBuffer &commands,
                       const Bindings &bindings) = 0;
  virtual Status copy(const Buffer &source, uint64_t sourceOffset,
                      Buffer &destination, uint64_t destinationOffset,
                      uint64_t sizeBytes) = 0;
  virtual Result<Ref<const Fence>> makeFence() = 0;
};

} // namespace weir::hal
