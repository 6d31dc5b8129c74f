#include "hal_drivers/cuda/Context.h"

#include "runtime/base/System.h"

#include <atomic>

namespace weir::hal::cuda {

static std::atomic<uint64_t> contextCount = 0;

Context::Context(CUdevice gpu, bool allowPeers)
    : gpu(gpu), allowPeers(allowPeers), id(++contextCount) {}

Result<Ref<Context>> Context::open(CUdevice device, bool allowPeers) {
  Ref<Context> self(new Context(device, allowPeers));
  WEIR_ASSIGN(self->gate, CaptureGate::of(device));
  CUcontext context = nullptr;
  WEIR_TRY(WEIR_CU(DevicePrimaryCtxRetain, &context, device));
  self->context = context;
  return self;
}

Context::~Context() {
  if (context)
    api().DevicePrimaryCtxRelease(gpu);
}

Context::PopOnExit::~PopOnExit() {
  CUcontext popped = nullptr;
  api().CtxPopCurrent(&popped);
}

Result<int> Context::attribute(CUdevice_attribute which) const {
  int value = 0;
  WEIR_TRY(WEIR_CU(DeviceGetAttribute, &value, which, gpu));
  return value;
}

bool canLink(CUdevice one, CUdevice other) {
  int there = 0, back = 0;
  return one != other &&
         api().DeviceCanAccessPeer(&there, one, other) == CUDA_SUCCESS &&
         api().DeviceCanAccessPeer(&back, other, one) == CUDA_SUCCESS &&
         there && back;
}

bool Context::enableAccessTo(const Context &other) const {
  // Peer access can still be refused, as when a GPU has too many peers.
  auto enable = [&] {
    CUresult result = api().CtxEnablePeerAccess(other.context, 0);
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
               ? Status()
               : check(result, "cuCtxEnablePeerAccess");
  };
  return with(enable).ok();
}

bool Context::isLinkedTo(const Context &other) const {
  if (context == other.context)
    return true;
  if (!allowPeers || !other.allowPeers)
    return false;
  std::scoped_lock lock(mutex);
  auto [link, isNew] = links.try_emplace(other.id);
  if (isNew)
    link->second = canLink(gpu, other.gpu) && enableAccessTo(other) &&
                   other.enableAccessTo(*this);
  return link->second;
}

Result<Stream> makeStream(const Ref<const Context> &context, bool isUrgent) {
  int priority = 0;
  if (isUrgent)
    WEIR_TRY(WEIR_CU(CtxGetStreamPriorityRange, nullptr, &priority));
  CUstream stream = nullptr;
  WEIR_TRY(WEIR_CU(StreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING,
                   priority));
  return Stream(context, stream);
}

Result<PinnedMemory> allocatePinned(const Ref<const Context> &context,
                                    uint64_t sizeBytes) {
  void *memory = nullptr;
  WEIR_TRY(WEIR_CU(MemHostAlloc, &memory, sizeBytes, CU_MEMHOSTALLOC_PORTABLE));
  return PinnedMemory(context, memory);
}

Result<Event> makeEvent(const Ref<const Context> &context, bool isTimed) {
  CUevent event = nullptr;
  WEIR_TRY(WEIR_CU(EventCreate, &event,
                   CU_EVENT_BLOCKING_SYNC |
                       (isTimed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING)));
  return Event(context, event);
}

Status waitFor(const Event &event) {
  using namespace std::chrono_literals;
  // Being woken by the GPU's interrupt costs some tens of microseconds, which
  // matters only to work that is shorter than this.
  constexpr auto kSpinTime = 500us;
  CUresult result = CUDA_ERROR_NOT_READY;
  auto isOver = [&] {
    return (result = api().EventQuery(event.get())) != CUDA_ERROR_NOT_READY;
  };
  if (spinUntil(isOver, kSpinTime, /*holdFor=*/0ns))
    return check(result, "cuEventQuery");
  return WEIR_CU(EventSynchronize, event.get());
}

} // namespace weir::hal::cuda
