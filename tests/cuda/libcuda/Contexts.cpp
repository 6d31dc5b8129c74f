//===- Contexts.cpp - Devices, primary contexts and peers -----------------===//

#include "tests/cuda/libcuda/State.h"

#include <algorithm>

using namespace weir::emulator;

namespace {

CUctx_st &contextOf(const Call &call, CUdevice device) {
  call.require(device >= 0 && device < state().settings.devices,
               "there is no device ", device);
  return state().contexts[device];
}

/// With `peers=2`, access goes one way only.
bool canAccess(int device, int peer) {
  int64_t peers = state().settings.peers;
  return device != peer && (peers == 1 || (peers == 2 && device < peer));
}

CUresult describe(CUresult error, bool wantsName, const char **text) {
#define WEIR_ERROR(name, meaning)                                              \
  {                                                                            \
    name, { #name, meaning }                                                   \
  }
  static const std::map<CUresult, std::pair<const char *, const char *>>
      kTexts = {
          WEIR_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
          WEIR_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
          WEIR_ERROR(CUDA_ERROR_NO_DEVICE, "no device"),
          WEIR_ERROR(CUDA_ERROR_INVALID_PTX, "the PTX does not compile"),
          WEIR_ERROR(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is too new"),
          WEIR_ERROR(CUDA_ERROR_NOT_FOUND, "no such symbol"),
          WEIR_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal address"),
          WEIR_ERROR(CUDA_ERROR_TOO_MANY_PEERS, "too many peers"),
          WEIR_ERROR(CUDA_ERROR_LAUNCH_FAILED, "a launch failed")};
#undef WEIR_ERROR
  auto found = kTexts.find(error);
  *text = found == kTexts.end() ? nullptr
          : wantsName           ? found->second.first
                                : found->second.second;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

CUresult cuGetErrorName(CUresult error, const char **text) {
  return describe(error, true, text);
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  return describe(error, false, text);
}

CUresult cuInit(unsigned flags) {
  WEIR_ENTER(Nothing);
  call.require(flags == 0, "the flags must be zero");
  state().isInitialised = state().settings.devices > 0;
  return state().isInitialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
  WEIR_ENTER(Init);
  *count = state().settings.devices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  WEIR_ENTER(Init);
  contextOf(call, *device = ordinal);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  WEIR_ENTER(Init);
  contextOf(call, device);
  std::snprintf(name, length, "Weir's CUDA test double");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  WEIR_ENTER(Init);
  contextOf(call, device);
  *uuid = {{static_cast<char>(device)}};
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  WEIR_ENTER(Init);
  contextOf(call, device);
  *bytes = state().settings.megabytes << 20;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which,
                              CUdevice device) {
  WEIR_ENTER(Init);
  contextOf(call, device);
  int arch = device == state().settings.old ? 61 : state().settings.arch;
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    *value = arch / 10;
  else if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    *value = arch % 10;
  else if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    *value = (arch < 80 ? 64 : 99) << 10;
  else if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    *value = 108;
  else if (which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)
    *value = 40 << 20;
  else if (which == CU_DEVICE_ATTRIBUTE_INTEGRATED)
    *value = device == state().settings.integrated;
  else if (which == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE ||
           which == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)
    *value = 0;
  else
    violation("unknown device attribute ", which);
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  WEIR_ENTER(Init);
  contextOf(call, device);
  contextOf(call, peer);
  *can = canAccess(device, peer);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags,
                                    int *isActive) {
  WEIR_ENTER(Init);
  *flags = 0;
  *isActive = contextOf(call, device).retainCount > 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
  WEIR_ENTER(Init);
  CUctx_st &context = contextOf(call, device);
  if (context.retainCount++ == 0)
    context = {device, 1, 1U << device};
  *out = &context;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  WEIR_ENTER(Init);
  CUctx_st &context = contextOf(call, device);
  call.require(context.retainCount > 0, "the context is not retained");
  if (--context.retainCount > 0)
    return CUDA_SUCCESS;
  call.require(context.allocatedBytes == 0, "device memory has leaked");
  call.require(
      std::ranges::none_of(state().handles,
                           [&](auto &it) { return it.second == &context; }),
      "a handle has leaked");
  for (CUctx_st &other : state().contexts)
    other.reachable &= ~(1U << device);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  WEIR_ENTER(Init);
  call.require(context && context->retainCount > 0, "it is not retained");
  contextStack().push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  WEIR_ENTER(Context);
  *context = call.context;
  contextStack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  WEIR_ENTER(Init);
  *context = call.context;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  WEIR_ENTER(SoundContext);
  call.require(flags == 0 && peer->retainCount > 0 &&
                   canAccess(call.context->device, peer->device),
               "that peer cannot be accessed");
  if (call.context->reachable >> peer->device & 1U)
    return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  call.context->reachable |= 1U << peer->device;
  return CUDA_SUCCESS;
}
