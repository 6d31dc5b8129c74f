#include "hal_drivers/cuda/QueueStream.h"

#include "hal_drivers/cuda/CudaBuffer.h"
#include "hal_drivers/cuda/CudaCommandBuffer.h"
#include "hal_drivers/cuda/StagingBuffer.h"

namespace weir::hal::cuda {

/// Fences may outlive their device, so they share ownership of the pool.
struct QueueStream::EventPool {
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

class QueueStream::EventFence final : public Fence {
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
    WEIR_TRY(pool->context->with([&] { return waitFor(event); }));
    for (const Ref<const Fence> &fence : relayed)
      WEIR_TRY(fence->wait());
    return {};
  }
  std::string_view driver() const override { return "cuda"; }

  Ref<EventPool> pool;
  Event event;
  std::vector<Ref<const Fence>> relayed;
};

Result<Ref<QueueStream>> QueueStream::create(const Ref<const Context> &context,
                                             bool isUrgent) {
  WEIR_ASSIGN(Stream stream,
              context->with([&] { return makeStream(context, isUrgent); }));
  return std::make_shared<QueueStream>(context, std::move(stream));
}

QueueStream::QueueStream(Ref<const Context> context, Stream stream)
    : owner(std::move(context)), stream(std::move(stream)),
      events(std::make_shared<EventPool>()) {
  events->context = owner;
}

bool QueueStream::canAwait(const Fence &fence) const {
  return fence.driver() == "cuda";
}

bool QueueStream::canCopy(const Buffer &source, const Buffer &destination) {
  const CudaBuffer *from = CudaBuffer::from(source);
  const CudaBuffer *to = CudaBuffer::from(destination);
  auto isHere = [&](const CudaBuffer *buffer) {
    return buffer && buffer->context().handle() == owner->handle();
  };
  return (isHere(from) && (to || StagingBuffer::isOne(destination))) ||
         (isHere(to) && (from || StagingBuffer::isOne(source)));
}

Status QueueStream::await(const Fence &fence) {
  if (static_cast<const EventFence &>(fence).pool == events)
    return {};
  return awaitOn(handle(), fence);
}

Status QueueStream::awaitOn(CUstream target, const Fence &fence) const {
  CUevent event = static_cast<const EventFence &>(fence).event.get();
  return owner->with(
      [&] { return WEIR_CU(StreamWaitEvent, target, event, 0); });
}

Status QueueStream::start(const CommandBuffer &commands,
                          const Bindings &bindings) {
  return static_cast<const CudaCommandBuffer &>(commands).start(bindings,
                                                                handle());
}

Status QueueStream::copy(const Buffer &source, uint64_t sourceOffset,
                         Buffer &destination, uint64_t destinationOffset,
                         uint64_t sizeBytes) {
  if (sizeBytes == 0)
    return {};
  const CudaBuffer *from = CudaBuffer::from(source);
  const CudaBuffer *to = CudaBuffer::from(destination);
  if (from && to && !from->context().isLinkedTo(to->context()))
    return relay(*from, sourceOffset, *to, destinationOffset, sizeBytes);
  return owner->with([&] {
    if (!from)
      return WEIR_CU(MemcpyHtoDAsync, to->address() + destinationOffset,
                     source.hostAddress() + sourceOffset, sizeBytes, handle());
    if (!to)
      return WEIR_CU(MemcpyDtoHAsync,
                     destination.hostAddress() + destinationOffset,
                     from->address() + sourceOffset, sizeBytes, handle());
    return queueCopy(from->context(), from->address() + sourceOffset,
                     to->context(), to->address() + destinationOffset,
                     sizeBytes, handle());
  });
}

Status QueueStream::follow(QueueStream &other) {
  WEIR_ASSIGN(Ref<const Fence> fence, other.makeFenceOn(other.handle()));
  return await(*fence);
}

Result<Ref<QueueStream>> QueueStream::lendTo(const QueueStream &borrower) {
  std::scoped_lock lock(mutex);
  std::erase_if(lent, [](const auto &loan) { return loan.first.expired(); });
  for (auto &[pool, helper] : lent)
    if (pool.lock() == borrower.events)
      return helper;
  WEIR_ASSIGN(Ref<QueueStream> helper, create(owner));
  lent.emplace_back(borrower.events, helper);
  return helper;
}

Status QueueStream::queuePieces(QueueStream &sender, CUdeviceptr from,
                                QueueStream &receiver, CUdeviceptr to,
                                uint64_t sizeBytes) {
  std::array<Ref<const Fence>, 2> emptied;
  for (uint64_t done = 0; done < sizeBytes; done += kPieceBytes) {
    size_t index = done / kPieceBytes % 2;
    void *piece = static_cast<std::byte *>(pieces.get()) + index * kPieceBytes;
    uint64_t size = std::min(kPieceBytes, sizeBytes - done);
    if (emptied[index])
      WEIR_TRY(sender.await(*emptied[index]));
    WEIR_TRY(sender.owner->with([&] {
      return WEIR_CU(MemcpyDtoHAsync, piece, from + done, size,
                     sender.handle());
    }));
    WEIR_TRY(receiver.follow(sender));
    WEIR_TRY(receiver.owner->with([&] {
      return WEIR_CU(MemcpyHtoDAsync, to + done, piece, size,
                     receiver.handle());
    }));
    if (sizeBytes - done > 2 * kPieceBytes) {
      WEIR_ASSIGN(emptied[index], receiver.makeFenceOn(receiver.handle()));
    }
  }
  return {};
}

/// A stream of the other GPU does that GPU's half. Its work starts after all
/// that this stream has been given, and ends before all that comes next.
Status QueueStream::relay(const CudaBuffer &source, uint64_t sourceOffset,
                          const CudaBuffer &destination,
                          uint64_t destinationOffset, uint64_t sizeBytes) {
  bool sends = source.context().handle() == owner->handle();
  NativeQueue *other =
      (sends ? destination : source).device().nativeQueue(QueueKind::Compute);
  WEIR_ASSIGN(Ref<QueueStream> helper,
              static_cast<QueueStream *>(other)->lendTo(*this));
  if (!pieces) {
    WEIR_ASSIGN(pieces, owner->with([&] {
      return allocatePinned(owner, 2 * kPieceBytes);
    }));
  }
  auto queueAll = [&] {
    if (!sends)
      WEIR_TRY(helper->follow(*this));
    WEIR_TRY(queuePieces(sends ? *this : *helper,
                         source.address() + sourceOffset,
                         sends ? *helper : *this,
                         destination.address() + destinationOffset, sizeBytes));
    WEIR_ASSIGN(Ref<const Fence> end, helper->mark(helper->handle()));
    relayed.push_back(end);
    return sends ? await(*end) : Status();
  };
  Status status = queueAll();
  if (!status.ok())
    if (Result<Ref<const Fence>> end = helper->makeFence(); end.ok())
      relayed.push_back(*end);
  return status;
}

Result<Ref<QueueStream::EventFence>> QueueStream::mark(CUstream target) {
  return owner->with([&]() -> Result<Ref<EventFence>> {
    WEIR_ASSIGN(Event event, events->take());
    auto fence = std::make_shared<EventFence>(events, std::move(event));
    WEIR_TRY(WEIR_CU(EventRecord, fence->event.get(), target));
    return fence;
  });
}

Result<Ref<const Fence>> QueueStream::makeFenceOn(CUstream target) {
  WEIR_ASSIGN(Ref<const Fence> fence, mark(target));
  return fence;
}

Result<Ref<const Fence>> QueueStream::makeFence() {
  WEIR_ASSIGN(Ref<EventFence> fence, mark(handle()));
  if (!relayed.empty())
    fence->relayed.swap(relayed);
  return fence;
}

Status QueueStream::finish(const Status &status) {
  Result<Ref<const Fence>> fence = makeFence();
  Status outcome = fence.ok() ? (*fence)->wait() : fence.status();
  return status.ok() ? outcome : status;
}

} // namespace weir::hal::cuda
