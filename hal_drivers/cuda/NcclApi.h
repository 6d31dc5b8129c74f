//===- NcclApi.h - The functions of libnccl that Weir calls ---------------===//

#pragma once

#include "runtime/base/Status.h"

#include <nccl.h>

// These functions have had the same signatures since NCCL 2.14, which added
// nonblocking communicators.
// clang-format off
#define WEIR_NCCL_FUNCTIONS(X)                                                 \
  X(GetVersion) X(GetErrorString) X(GetUniqueId) X(CommInitRankConfig)         \
  X(CommFinalize) X(CommDestroy) X(CommAbort) X(CommGetAsyncError)             \
  X(CommCount) X(GroupStart) X(GroupEnd) X(AllReduce) X(ReduceScatter)         \
  X(AllGather) X(Reduce) X(Broadcast) X(Send) X(Recv)
// clang-format on

namespace weir::hal::cuda {

struct NcclApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define WEIR_NCCL_DECLARE(name) decltype(&nccl##name) name;
  // NOLINTNEXTLINE(readability-identifier-naming): they keep NCCL's names.
  WEIR_NCCL_FUNCTIONS(WEIR_NCCL_DECLARE)
#undef WEIR_NCCL_DECLARE
};

/// Opens the library, once. False if it is missing or too old.
bool loadNccl();
/// Valid only after `loadNccl` has succeeded.
const NcclApi &nccl();

/// An error with NCCL's words for `result`, unless that is success or
/// `ncclInProgress`.
Status checkNccl(ncclResult_t result, const char *function);

} // namespace weir::hal::cuda

/// `WEIR_NCCL(GroupEnd)` calls `ncclGroupEnd`, and gives a `Status`.
#define WEIR_NCCL(name, ...)                                                   \
  ::weir::hal::cuda::checkNccl(::weir::hal::cuda::nccl().name(__VA_ARGS__),    \
                               "nccl" #name)
