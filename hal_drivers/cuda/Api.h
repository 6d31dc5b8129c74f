//===- Api.h - The functions of libcuda that Weir calls -------------------===//
// Each function is pinned to one version of its signature, so that a build
// against any toolkit runs on any driver from CUDA 11.4 on.

#pragma once

#include "runtime/base/Status.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>

/// Each entry is a name without its `cu`, the suffix of the exported symbol,
/// and the CUDA version that gave it that signature.
#define WEIR_CUDA_FUNCTIONS(X)                                                 \
  X(Init, , 2000)                                                              \
  X(DriverGetVersion, , 2020)                                                  \
  X(GetErrorName, , 6000)                                                      \
  X(GetErrorString, , 6000)                                                    \
  X(DeviceGet, , 2000)                                                         \
  X(DeviceGetCount, , 2000)                                                    \
  X(DeviceGetName, , 2000)                                                     \
  X(DeviceGetUuid, _v2, 11040)                                                 \
  X(DeviceGetAttribute, , 2000)                                                \
  X(DeviceTotalMem, _v2, 3020)                                                 \
  X(DeviceCanAccessPeer, , 4000)                                               \
  X(DevicePrimaryCtxGetState, , 7000)                                          \
  X(DevicePrimaryCtxRetain, , 7000)                                            \
  X(DevicePrimaryCtxRelease, _v2, 11000)                                       \
  X(CtxPushCurrent, _v2, 4000)                                                 \
  X(CtxPopCurrent, _v2, 4000)                                                  \
  X(CtxEnablePeerAccess, , 4000)                                               \
  X(CtxGetStreamPriorityRange, , 5050)                                         \
  X(CtxSynchronize, , 2000)                                                    \
  X(PointerGetAttributes, , 7000)                                              \
  X(MemAlloc, _v2, 3020)                                                       \
  X(MemFree, _v2, 3020)                                                        \
  X(MemHostAlloc, , 2020)                                                      \
  X(MemFreeHost, , 2000)                                                       \
  X(MemcpyHtoDAsync, _v2, 3020)                                                \
  X(MemcpyDtoHAsync, _v2, 3020)                                                \
  X(MemcpyDtoDAsync, _v2, 3020)                                                \
  X(MemcpyPeerAsync, , 4000)                                                   \
  X(StreamCreateWithPriority, , 5050)                                          \
  X(StreamDestroy, _v2, 4000)                                                  \
  X(StreamWaitEvent, , 3020)                                                   \
  X(StreamBeginCapture, _v2, 10010)                                            \
  X(StreamEndCapture, , 10000)                                                 \
  X(ThreadExchangeStreamCaptureMode, , 10010)                                  \
  X(EventCreate, , 2000)                                                       \
  X(EventDestroy, _v2, 4000)                                                   \
  X(EventRecord, , 2000)                                                       \
  X(EventQuery, , 2000)                                                        \
  X(EventSynchronize, , 2000)                                                  \
  X(EventElapsedTime, , 2000)                                                  \
  X(ModuleLoadDataEx, , 2010)                                                  \
  X(ModuleUnload, , 2000)                                                      \
  X(ModuleGetFunction, , 2000)                                                 \
  X(FuncSetAttribute, , 9000)                                                  \
  X(LaunchKernel, , 4000)                                                      \
  X(GraphCreate, , 10000)                                                      \
  X(GraphDestroy, , 10000)                                                     \
  X(GraphAddKernelNode, , 10000)                                               \
  X(GraphAddMemcpyNode, , 10000)                                               \
  X(GraphAddEmptyNode, , 10000)                                                \
  X(GraphAddChildGraphNode, , 10000)                                           \
  X(GraphGetNodes, , 10000)                                                    \
  X(GraphNodeGetType, , 10000)                                                 \
  X(GraphInstantiateWithFlags, , 11040)                                        \
  X(GraphExecKernelNodeSetParams, , 10010)                                     \
  X(GraphExecMemcpyNodeSetParams, , 10020)                                     \
  X(GraphExecChildGraphNodeSetParams, , 11010)                                 \
  X(GraphExecDestroy, , 10000)                                                 \
  X(GraphLaunch, , 10000)

/// Functions that only newer drivers have, and that are null in the others.
#if CUDA_VERSION >= 12030
#define WEIR_CUDA_OPTIONAL_FUNCTIONS(X)                                        \
  X(GraphAddNode, , 12020)                                                     \
  X(GraphConditionalHandleCreate, , 12030)
#else
#define WEIR_CUDA_OPTIONAL_FUNCTIONS(X)
#endif

namespace weir::hal::cuda {

struct Api {
#define WEIR_CUDA_DECLARE(name, suffix, version) PFN_cu##name##_v##version name;
  // NOLINTNEXTLINE(readability-identifier-naming): they keep CUDA's names.
  WEIR_CUDA_FUNCTIONS(WEIR_CUDA_DECLARE)
  // NOLINTNEXTLINE(readability-identifier-naming)
  WEIR_CUDA_OPTIONAL_FUNCTIONS(WEIR_CUDA_DECLARE)
#undef WEIR_CUDA_DECLARE
};

template <typename Function>
bool resolve(void *library, const char *symbol, Function &function) {
  function = reinterpret_cast<Function>(::dlsym(library, symbol));
  return function != nullptr;
}

/// Opens and initialises the library, once. `Unavailable` with the reason.
Status loadApi();
/// Valid only after `loadApi` has succeeded.
const Api &api();

/// Success, or an error with CUDA's name for `result`.
Status check(CUresult result, const char *function);

} // namespace weir::hal::cuda

/// `WEIR_CU(MemFree, address)` calls `cuMemFree`, and gives a `Status`.
#define WEIR_CU(name, ...)                                                     \
  ::weir::hal::cuda::check(::weir::hal::cuda::api().name(__VA_ARGS__),         \
                           "cu" #name)
