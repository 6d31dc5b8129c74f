//===- ComputeStream.h - The stream on which a device's queue works -------===//

#pragma once

#include "hal_drivers/cuda/Context.h"
#include "runtime/hal/NativeQueue.h"

namespace weir::hal::cuda {

/// A native queue whose fences are CUDA events, which the stream of any GPU can
/// wait for.
class ComputeStream final : public NativeQueue {
public:
  ComputeStream(Ref<const Context> context, Stream stream);

  const Ref<const Context> &context() const { return owner; }
  CUstream handle() const { return stream.get(); }

  bool canAwait(const Fence &fence) const override;
  bool canCopy(const Buffer &source, const Buffer &destination) override;
  Status await(const Fence &fence) override;
  Status start(const CommandBuffer &commands,
               const Bindings &bindings) override;
  Status copy(const Buffer &source, uint64_t sourceOffset, Buffer &destination,
              uint64_t destinationOffset, uint64_t sizeBytes) override;
  Result<Ref<const Fence>> makeFence() override;

  /// Waits for all that was queued, and gives `status` or else the outcome.
  Status finish(const Status &status);

private:
  class EventFence;
  struct EventPool;

  Ref<const Context> owner;
  Stream stream;
  Ref<EventPool> events;
};

} // namespace weir::hal::cuda
