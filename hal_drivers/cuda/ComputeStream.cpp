#include "hal_drivers/cuda/ComputeStream.h"

#include "hal_drivers/cuda/CudaBuffer.h"
#include "hal_drivers/cuda/CudaCommandBuffer.h"

namespace weir::hal::cuda {

/// Fences may outlive their device, so they share ownership of the pool.
struct ComputeStream::EventPool {
  Ref<const Context> context;
  std::mutex mutex;
  /// The vector has room for all `count` events, so giving one back cannot
  /// throw.
  std::vector<Event> idle;
  size_t count = 0;

  Result<Event> take() {
    std::scoped_lock lock(mutex);
    if (idle.empty()) {
      idle.reserve(++count);
      return makeEvent(context);
    }
    Event event = std::move(idle.back());
    idle.pop_back();
    return event;
  }
};

class ComputeStream::EventFence final : public Fence {
public:
  EventFence(Ref<EventPool> pool, Event event)
      : pool(std::move(pool)), event(std::move(event)) {}
  ~EventFence() override {
    // Recording the event again does not disturb the waits that are already
    // queued.
    std::scoped_lock lock(pool->mutex);
    pool->idle.push_back(std::move(event));
  }

  Status wait() const override {
    return pool->context->with([&] { return waitFor(event); });
  }

  Ref<EventPool> pool;
  Event event;
};

ComputeStream::ComputeStream(Ref<const Context> context, Stream stream)
    : owner(std::move(context)), stream(std::move(stream)),
      events(std::make_shared<EventPool>()) {
  events->context = owner;
}

bool ComputeStream::canAwait(const Fence &fence) const {
  return dynamic_cast<const EventFence *>(&fence);
}

bool ComputeStream::canCopy(const Buffer &source, const Buffer &destination) {
  const CudaBuffer *from = CudaBuffer::from(source);
  const CudaBuffer *to = CudaBuffer::from(destination);
  return from && to &&
         (owner->handle() == from->context().handle() ||
          owner->handle() == to->context().handle()) &&
         from->context().isLinkedTo(to->context());
}

Status ComputeStream::await(const Fence &fence) {
  const auto &other = static_cast<const EventFence &>(fence);
  if (other.pool == events)
    return {};
  return owner->with(
      [&] { return WEIR_CU(StreamWaitEvent, handle(), other.event.get(), 0); });
}

Status ComputeStream::start(const CommandBuffer &commands,
                            const Bindings &bindings) {
  return static_cast<const CudaCommandBuffer &>(commands).start(bindings);
}

Status ComputeStream::copy(const Buffer &source, uint64_t sourceOffset,
                           Buffer &destination, uint64_t destinationOffset,
                           uint64_t sizeBytes) {
  const auto &from = static_cast<const CudaBuffer &>(source);
  const auto &to = static_cast<const CudaBuffer &>(destination);
  return owner->with([&] {
    return queueCopy(from.context(), from.address() + sourceOffset,
                     to.context(), to.address() + destinationOffset, sizeBytes,
                     handle());
  });
}

Result<Ref<const Fence>> ComputeStream::makeFence() {
  return owner->with([&]() -> Result<Ref<const Fence>> {
    WEIR_ASSIGN(Event event, events->take());
    auto fence = std::make_shared<EventFence>(events, std::move(event));
    WEIR_TRY(WEIR_CU(EventRecord, fence->event.get(), handle()));
    return fence;
  });
}

Status ComputeStream::finish(const Status &status) {
  Result<Ref<const Fence>> fence = makeFence();
  Status outcome = fence.ok() ? (*fence)->wait() : fence.status();
  return status.ok() ? outcome : status;
}

} // namespace weir::hal::cuda
