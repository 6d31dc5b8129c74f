//===- NativeQueue.h - For drivers that can wait without the host ---------===//
// An optimisation: with it, a submission is handed to its driver as soon as all
// that it waits for has been, so the device never idles while the host wakes.

#pragma once

#include "runtime/hal/Device.h"

namespace weir::hal {

/// The end of all that a native queue had been given when it made this.
/// Threading: any thread may use it.
class Fence {
public:
  virtual ~Fence() = default;
  /// Returns when that work is done, or with the fault that ended it.
  virtual Status wait() const = 0;
};

/// Runs what it is given in order, and returns without waiting for it.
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
