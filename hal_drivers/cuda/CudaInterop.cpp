#include "hal_drivers/cuda/CudaInterop.h"

#include "hal_drivers/cuda/QueueStream.h"
#include "runtime/hal/InFlight.h"

#include <algorithm>
#include <thread>

namespace weir::hal::cuda {
namespace {

/// Waits for all streams of the current context, which CUDA refuses to do while
/// the application captures one. Any other error means that nothing runs any
/// more.
Status synchronise() {
  while (api().CtxSynchronize() == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return {};
}

/// Waits for the GPU on a thread that lasts only while there is a need to.
class Waiter : public std::enable_shared_from_this<Waiter> {
public:
  struct Job {
    /// Null to wait for all streams of the context.
    Ref<const Fence> fence;
    /// Released after the wait, and before `done` is settled.
    std::array<Ref<Buffer>, 2> held;
    TimePoint done;
    ExitDelay delay;
  };

  explicit Waiter(Ref<const Context> context) : context(std::move(context)) {}

  /// If memory or threads have run out, the caller does the waiting.
  void add(Job job) noexcept;

private:
  void serve();
  void finish(std::span<Job> batch) const noexcept;

  Ref<const Context> context;
  std::mutex mutex;
  std::vector<Job> jobs;
  bool isServed = false;
};

void Waiter::add(Job job) noexcept try {
  std::scoped_lock lock(mutex);
  if (!isServed)
    startQueueThread("weir-interop", [self = shared_from_this(),
                                      delay = ExitDelay()] {
      self->serve();
    }).detach();
  isServed = true;
  jobs.push_back(std::move(job));
} catch (...) {
  finish({&job, 1});
}

void Waiter::serve() {
  while (true) {
    std::unique_lock lock(mutex);
    std::vector<Job> batch = std::exchange(jobs, {});
    isServed = !batch.empty();
    if (!isServed)
      return;
    lock.unlock();
    finish(batch);
  }
}

void Waiter::finish(std::span<Job> batch) const noexcept {
  bool isSynchronised = false;
  for (Job &job : batch) {
    Status outcome;
    try {
      if (job.fence)
        outcome = job.fence->wait();
      else if (!std::exchange(isSynchronised, true))
        (void)context->with(synchronise);
    } catch (...) {
      outcome = currentException();
    }
    job.held = {};
    job.done.settle(outcome);
  }
}

struct PointerFacts {
  CUcontext context = nullptr;
  unsigned memoryType = 0, isManaged = 0;
  int ordinal = -1;
};

Result<PointerFacts> describePointer(CUdeviceptr address) {
  PointerFacts facts;
  std::array names = {
      CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
      CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void *, 4> values = {static_cast<void *>(&facts.context),
                                  &facts.memoryType, &facts.isManaged,
                                  &facts.ordinal};
  WEIR_TRY(WEIR_CU(PointerGetAttributes, names.size(), names.data(),
                   values.data(), address));
  return facts;
}

/// DLPack's 1 and 2 are the values of CUDA's handles for its default streams.
CUstream toHandle(Interop::Stream stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it was a pointer.
  return reinterpret_cast<CUstream>(stream);
}

/// Whoever shares memory or a stream may synchronise the context, and so does a
/// `Waiter`. So each way to begin sharing ends Weir's own captures.
class CudaInterop final : public Interop {
public:
  CudaInterop(Device &device, Memory &memory)
      : device(device), memory(memory), context(*memory.context),
        marks(std::make_shared<Waiter>(memory.context)),
        retirements(std::make_shared<Waiter>(memory.context)) {}

  Result<MemoryKind> classify(uint64_t address, uint64_t sizeBytes) override {
    context.captureGate().close();
    return context.with([&]() -> Result<MemoryKind> {
      WEIR_TRY(classifyByte(address + sizeBytes - 1, "last").status());
      return classifyByte(address, "first");
    });
  }

  Ref<Buffer> borrow(uint64_t address, uint64_t sizeBytes,
                     Ref<const void> lender) override {
    return device.adopt(
        std::make_shared<CudaBuffer>(memory, address, sizeBytes),
        std::move(lender));
  }

  uint64_t addressOf(const Buffer &buffer) const override {
    context.captureGate().close();
    return static_cast<const CudaBuffer &>(buffer).address();
  }

  Result<Stream> importStream() override {
    WEIR_ASSIGN(QueueStream * own, getOwnStream());
    return reinterpret_cast<Stream>(own->handle());
  }

  Result<TimePoint> mark(Stream stream) override {
    WEIR_ASSIGN(Ref<const Fence> fence, makeFence(stream));
    TimePoint point{std::make_shared<Timeline>(), 1};
    point.timeline->promise(point.value, fence);
    marks->add({fence, {}, point});
    return point;
  }

  Result<bool> holdUp(Stream stream, const Fence &fence) override {
    WEIR_ASSIGN(QueueStream * own, getOwnStream());
    if (!own->canAwait(fence))
      return false;
    WEIR_TRY(own->awaitOn(toHandle(stream), fence));
    return true;
  }

  Status copy(Stream stream, const Ref<Buffer> &source,
              const Ref<Buffer> &destination, uint64_t sizeBytes) override {
    Status status = context.with([&] {
      return queueCopy(context, addressOf(*source), context,
                       addressOf(*destination), sizeBytes, toHandle(stream));
    });
    Result<Ref<const Fence>> fence = makeFence(stream);
    if (!fence.ok()) {
      retirements->add({nullptr, {source, destination}});
      return status;
    }
    marks->add({*fence, {source}});
    // So the destination has been let go by the time that it is retired.
    retirements->add({*fence, {destination}});
    return status;
  }

  // The consumer may have used any stream, and destroyed the one that it named.
  void retire(Ref<Buffer> buffer, TimePoint freed) noexcept override {
    retirements->add({nullptr, {std::move(buffer)}, std::move(freed)});
  }

private:
  Result<MemoryKind> classifyByte(uint64_t address, const char *which) const {
    WEIR_ASSIGN(PointerFacts facts, describePointer(address));
    if (facts.isManaged)
      return MemoryKind::Managed;
    uint32_t ordinal = device.info().ordinal;
    if (facts.memoryType != CU_MEMORYTYPE_DEVICE ||
        std::cmp_not_equal(facts.ordinal, ordinal))
      return makeError(ErrorCode::InvalidArgument, "the array's ", which,
                       " byte is ",
                       facts.memoryType == CU_MEMORYTYPE_DEVICE
                           ? concat("on cuda:", facts.ordinal)
                           : "in no GPU's memory",
                       ", but DLPack says that it is on cuda:", ordinal);
    if (facts.context && facts.context != context.handle())
      return makeError(ErrorCode::Unsupported,
                       "the array belongs to a CUDA context other than its "
                       "GPU's primary one");
    return facts.context ? MemoryKind::Plain : MemoryKind::Private;
  }

  Result<QueueStream *> getOwnStream() {
    context.captureGate().close();
    std::scoped_lock lock(mutex);
    if (!ownStream) {
      WEIR_ASSIGN(ownStream, QueueStream::create(memory.context));
    }
    return ownStream.get();
  }

  Result<Ref<const Fence>> makeFence(Stream stream) {
    WEIR_ASSIGN(QueueStream * own, getOwnStream());
    return own->makeFenceOn(toHandle(stream));
  }

  Device &device;
  Memory &memory;
  const Context &context;
  /// These are apart, since some stream of the GPU may wait for the host, and
  /// the host for a mark.
  Ref<Waiter> marks, retirements;
  std::mutex mutex;
  Ref<QueueStream> ownStream;
};

} // namespace

std::unique_ptr<Interop> makeInterop(Device &device, Memory &memory) {
  return std::make_unique<CudaInterop>(device, memory);
}

} // namespace weir::hal::cuda
