//===- CublasApi.h - The functions of libcublasLt that Weir calls ---------===//

#pragma once

#include "runtime/base/Status.h"

#include <cublasLt.h>

// These functions have had the same signatures since CUDA 11.5.
// clang-format off
#define WEIR_CUBLAS_FUNCTIONS(X)                                               \
  X(GetStatusName) X(Create) X(Destroy) X(Matmul) X(MatmulAlgoGetHeuristic)    \
  X(MatmulDescCreate) X(MatmulDescDestroy) X(MatmulDescSetAttribute)           \
  X(MatrixLayoutCreate) X(MatrixLayoutDestroy) X(MatrixLayoutSetAttribute)     \
  X(MatmulPreferenceCreate) X(MatmulPreferenceDestroy)                         \
  X(MatmulPreferenceSetAttribute)
// clang-format on

namespace weir::hal::cuda {

struct CublasApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define WEIR_CUBLAS_DECLARE(name) decltype(&cublasLt##name) name;
  // NOLINTNEXTLINE(readability-identifier-naming): they keep NVIDIA's names.
  WEIR_CUBLAS_FUNCTIONS(WEIR_CUBLAS_DECLARE)
#undef WEIR_CUBLAS_DECLARE
};

/// Opens the newest library that the driver can run, once. `Unavailable` with
/// the reason.
Status loadCublas();
/// Valid only after `loadCublas` has succeeded.
const CublasApi &cublas();

/// Success, or an error with the library's name for `status`.
Status checkCublas(cublasStatus_t status, const char *function);

} // namespace weir::hal::cuda

/// `WEIR_CUBLAS(Create, &handle)` calls `cublasLtCreate`, and gives a `Status`.
#define WEIR_CUBLAS(name, ...)                                                 \
  ::weir::hal::cuda::checkCublas(                                              \
      ::weir::hal::cuda::cublas().name(__VA_ARGS__), "cublasLt" #name)
