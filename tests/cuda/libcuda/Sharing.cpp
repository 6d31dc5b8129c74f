//===- Sharing.cpp - What libraries that share a GPU with Weir use --------===//
// The default streams do not synchronise with each other here, as they do in
// CUDA, so nothing can come to rely on that.

#include "tests/cuda/libcuda/State.h"

using namespace weir::emulator;

namespace {

enum class Kind : uint8_t { Managed, Pooled };

/// The allocations that are not plain, by their addresses.
std::map<CUdeviceptr, std::pair<size_t, Kind>> &unusual() {
  static auto *allocations = new std::map<CUdeviceptr, std::pair<size_t, Kind>>;
  return *allocations;
}

bool isOfKind(CUdeviceptr address, Kind kind) {
  auto next = unusual().upper_bound(address);
  if (next == unusual().begin())
    return false;
  auto [start, allocation] = *--next;
  return address - start < allocation.first && allocation.second == kind;
}

CUresult allocate(CUdeviceptr *address, size_t sizeBytes, Kind kind) {
  CUresult result = cuMemAlloc(address, sizeBytes);
  std::scoped_lock lock(state().mutex);
  if (result == CUDA_SUCCESS)
    unusual()[*address] = {sizeBytes, kind};
  return result;
}

} // namespace

CUstream_st &Call::own(CUstream stream) const {
  if (stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
    return own<CUstream_st>(stream);
  static std::array<CUstream, kMaxDevices> legacy;
  thread_local std::array<CUstream, kMaxDevices> perThread;
  CUstream &implicit =
      (stream == CU_STREAM_LEGACY ? legacy : perThread)[context->device];
  if (!implicit)
    implicit = startStream(context, /*isUrgent=*/false);
  return *implicit;
}

CUresult cuCtxSynchronize() {
  WEIR_ENTER(SoundContext);
  for (CUstream stream : state().streams)
    if (stream->context == call.context && stream->captured) {
      stream->isCaptureSpoiled = true;
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
  struct Progress {
    size_t busyCount = 0;
    std::condition_variable changed;
  };
  auto progress = std::make_shared<Progress>();
  for (CUstream stream : state().streams) {
    if (stream->context != call.context)
      continue;
    ++progress->busyCount;
    stream->work.emplace_back([progress] {
      std::scoped_lock lock(state().mutex);
      --progress->busyCount;
      progress->changed.notify_all();
    });
    stream->changed.notify_one();
  }
  progress->changed.wait(call.lock, [&] { return progress->busyCount == 0; });
  return call.context->fault;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  WEIR_ENTER(SoundContext);
  return call.enqueue(stream, [=] { function(data); });
}

/// Only the GPU can use the memory here.
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t sizeBytes,
                           unsigned flags) {
  if (flags != CU_MEM_ATTACH_GLOBAL)
    violation("cuMemAllocManaged: unknown flags ", flags);
  return allocate(address, sizeBytes, Kind::Managed);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t sizeBytes, CUstream) {
  return allocate(address, sizeBytes, Kind::Pooled);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                void **values, CUdeviceptr address) {
  WEIR_ENTER(Context);
  // An unknown address is no error, but has attributes of zero.
  int device = findHolder(address);
  bool isKnown = device >= 0;
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_CONTEXT)
      *static_cast<CUcontext *>(values[i]) =
          isKnown && !isOfKind(address, Kind::Pooled)
              ? &state().contexts[device]
              : nullptr;
    else if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      *static_cast<unsigned *>(values[i]) = isKnown ? CU_MEMORYTYPE_DEVICE : 0;
    else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
      *static_cast<unsigned *>(values[i]) =
          isKnown && isOfKind(address, Kind::Managed);
    else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
      *static_cast<int *>(values[i]) = isKnown ? device : 0;
    else
      violation("unknown pointer attribute ", attributes[i]);
  }
  return CUDA_SUCCESS;
}
