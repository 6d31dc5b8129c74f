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
  /// Lets a driver know its own fences. Empty for a `JoinedFence`.
  virtual std::string_view driver() const = 0;
};

/// Holds up the work behind it in a native queue, until it is destroyed. Any
/// thread may destroy it, and that never waits for the device.
class Gate {
public:
  virtual ~Gate() = default;
};

/// A driver's stream: runs work in order, and its methods return without
/// waiting for the work. The driver may keep work back until `makeFence`.
/// Threading: any thread may ask what it can do. Only one `Queue` gives it
/// work, but another thread may be in `CommandBuffer::run` at the same time.
/// Ownership: the caller keeps all arguments alive until a later fence is done.
class NativeQueue {
public:
  virtual ~NativeQueue() = default;

  virtual bool canAwait(const Fence &fence) const = 0;
  /// True at least within the queue's device, staging buffers included.
  virtual bool canCopy(const Buffer &source, const Buffer &destination) = 0;
  /// Whether the queue can `start` command buffers.
  virtual bool canDispatch() const { return true; }
  /// Whether the queue can wait for the host, by `addGate`.
  virtual bool hasGates() const { return false; }

  virtual Status await(const Fence &fence) = 0;
  /// What the host writes to staging buffers before it destroys the gate is
  /// visible to the work behind the gate.
  virtual Result<std::unique_ptr<Gate>> addGate() { return nullptr; }
  virtual Status start(const CommandBuffer &commands,
                       const Bindings &bindings) = 0;
  virtual Status copy(const Buffer &source, uint64_t sourceOffset,
                      Buffer &destination, uint64_t destinationOffset,
                      uint64_t sizeBytes) = 0;
  /// Once the fence is done, the host sees what was copied to staging buffers.
  virtual Result<Ref<const Fence>> makeFence() = 0;
};

} // namespace weir::hal
