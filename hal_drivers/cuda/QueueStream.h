//===- QueueStream.h - A stream on which a device's queue works -----------===//

#pragma once

#include "hal_drivers/cuda/Context.h"
#include "runtime/hal/NativeQueue.h"

namespace weir::hal::cuda {

class CudaBuffer;

/// A native queue whose fences are CUDA events, which the stream of any GPU can
/// wait for.
class QueueStream final : public NativeQueue {
public:
  static Result<Ref<QueueStream>> create(const Ref<const Context> &context,
                                         bool isUrgent = false);
  QueueStream(Ref<const Context> context, Stream stream);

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

  /// `makeFence` and `await`, on any stream of this context. Any thread may
  /// call these.
  Result<Ref<const Fence>> makeFenceOn(CUstream target);
  Status awaitOn(CUstream target, const Fence &fence) const;

  /// Waits for all that was queued, and gives `status` or else the outcome.
  Status finish(const Status &status);

private:
  class EventFence;
  struct EventPool;

  /// Records an event, as `makeFence` does, but leaves `relayed` alone.
  Result<Ref<EventFence>> mark(CUstream target);
  /// Has this stream wait for all that `other` has been given.
  Status follow(QueueStream &other);
  /// A stream in this context that only `borrower` uses. A shared stream could
  /// hold one queue's copy behind another's collective, which may need it.
  Result<Ref<QueueStream>> lendTo(const QueueStream &borrower);
  /// Copies between this GPU and one that it is not linked to.
  Status relay(const CudaBuffer &source, uint64_t sourceOffset,
               const CudaBuffer &destination, uint64_t destinationOffset,
               uint64_t sizeBytes);
  Status queuePieces(QueueStream &sender, CUdeviceptr from,
                     QueueStream &receiver, CUdeviceptr to, uint64_t sizeBytes);

  Ref<const Context> owner;
  /// Two pieces, through which `relay` copies. They outlast the stream.
  PinnedMemory pieces;
  Stream stream;
  Ref<EventPool> events;

  std::mutex mutex;
  /// Guarded by the mutex. Each borrower is known by its pool of events.
  std::vector<std::pair<std::weak_ptr<EventPool>, Ref<QueueStream>>> lent;
  /// The ends of relays since the last fence. A fault at the other GPU shows
  /// only in these.
  std::vector<Ref<const Fence>> relayed;
};

} // namespace weir::hal::cuda
