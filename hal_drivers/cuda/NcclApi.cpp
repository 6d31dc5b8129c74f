#include "hal_drivers/cuda/NcclApi.h"

#include "hal_drivers/cuda/Api.h"

namespace weir::hal::cuda {

static NcclApi functions;

static bool openLibrary() {
  // An older library would block for ever on a peer that has died.
  constexpr int kOldestVersion = 21400;
  void *library = ::dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
#define WEIR_NCCL_RESOLVE(name)                                                \
  if (!library || !resolve(library, "nccl" #name, functions.name))             \
    return false;
  WEIR_NCCL_FUNCTIONS(WEIR_NCCL_RESOLVE)
#undef WEIR_NCCL_RESOLVE
  int version = 0;
  return functions.GetVersion(&version) == ncclSuccess &&
         version >= kOldestVersion;
}

bool loadNccl() {
  static const bool isLoaded = openLibrary();
  return isLoaded;
}

const NcclApi &nccl() { return functions; }

Status checkNccl(ncclResult_t result, const char *function) {
  if (result == ncclSuccess || result == ncclInProgress)
    return {};
  return makeError(ErrorCode::System, function, " gave '",
                   functions.GetErrorString(result),
                   "'; NCCL_DEBUG=WARN says more, and the device option nccl=0 "
                   "does without NCCL");
}

} // namespace weir::hal::cuda
