//===- Copies.cpp - Device memory, pinned memory and copies ---------------===//
// Addresses are looked up when a copy runs, so memory that was freed too soon
// is noticed. Pageable memory is refused, since CUDA would copy it slowly.

#include "tests/cuda/libcuda/State.h"

#include <cstring>

using namespace weir::emulator;

namespace {

struct Pinned {
  size_t sizeBytes;
  bool isPortable;
};

std::map<const std::byte *, Pinned> &pinned() {
  static auto *allocations = new std::map<const std::byte *, Pinned>;
  return *allocations;
}

void checkPinned(const Call &call, const void *address, size_t sizeBytes) {
  const auto *bytes = static_cast<const std::byte *>(address);
  auto next = pinned().upper_bound(bytes);
  call.require(next != pinned().begin(), "the host memory is not pinned");
  auto [start, memory] = *--next;
  call.require(bytes + sizeBytes <= start + memory.sizeBytes &&
                   (memory.isPortable || call.ownerOf(start) == call.context),
               "the host memory is not pinned");
}

/// Tells the clock of a copy, and says whether its bytes should move.
bool startCopy(int fromDevice, int toDevice, uint64_t sizeBytes) {
  std::scoped_lock lock(state().mutex);
  simulated::addCopy(fromDevice, toDevice, sizeBytes);
  if (fromDevice != toDevice && fromDevice != simulated::kHost &&
      toDevice != simulated::kHost)
    state().counts["bytes between GPUs"] += sizeBytes;
  return !state().settings.dry;
}

} // namespace

void weir::emulator::runCopy(int fromDevice, uint64_t from, int toDevice,
                             uint64_t to, uint64_t sizeBytes) {
  if (startCopy(fromDevice, toDevice, sizeBytes))
    copyGlobal(fromDevice, from, toDevice, to, sizeBytes);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t sizeBytes) {
  WEIR_ENTER(SoundContext);
  call.require(sizeBytes > 0, "the size is zero");
  uint64_t limit = state().settings.megabytes << 20;
  if (sizeBytes > limit || call.context->allocatedBytes > limit - sizeBytes)
    return CUDA_ERROR_OUT_OF_MEMORY;
  *address =
      allocateGlobal(call.context->device, sizeBytes, !state().settings.dry);
  call.context->allocatedBytes += *address ? sizeBytes : 0;
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  WEIR_ENTER(Context);
  call.context->allocatedBytes -= freeGlobal(call.context->device, address);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t sizeBytes, unsigned flags) {
  WEIR_ENTER(SoundContext);
  auto *bytes = new std::byte[sizeBytes];
  // Poisoning all of the memory would take most of a short test's time.
  std::memset(bytes, kPoison, std::min<size_t>(sizeBytes, 4096));
  pinned()[bytes] = {sizeBytes, (flags & CU_MEMHOSTALLOC_PORTABLE) != 0};
  return call.create<void>(address, bytes);
}

CUresult cuMemFreeHost(void *address) {
  WEIR_ENTER(Context);
  std::byte *bytes = &call.own(static_cast<std::byte *>(address));
  state().handles.erase(bytes);
  pinned().erase(bytes);
  delete[] bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size,
                           CUstream stream) {
  WEIR_ENTER(SoundContext);
  checkPinned(call, from, size);
  return call.enqueue(stream, [=, device = call.context->device] {
    if (startCopy(simulated::kHost, device, size))
      std::memcpy(locateGlobal(device, to, size), from, size);
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  WEIR_ENTER(SoundContext);
  checkPinned(call, to, size);
  return call.enqueue(stream, [=, device = call.context->device] {
    if (startCopy(device, simulated::kHost, size))
      std::memcpy(to, locateGlobal(device, from, size), size);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  WEIR_ENTER(SoundContext);
  int source = call.holderOf(from), target = call.holderOf(to);
  return call.enqueue(stream, [=] { runCopy(source, from, target, to, size); });
}

/// CUDA would fall back to a slow path without peer access. Here it is needed.
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext toContext,
                           CUdeviceptr from, CUcontext fromContext, size_t size,
                           CUstream stream) {
  WEIR_ENTER(SoundContext);
  int source = fromContext->device, target = toContext->device;
  uint32_t both = 1U << source | 1U << target;
  call.require((call.context->reachable & both) == both,
               "peer access is not enabled");
  return call.enqueue(stream, [=] { runCopy(source, from, target, to, size); });
}
