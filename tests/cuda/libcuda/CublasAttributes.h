//===- CublasAttributes.h - The attributes that the stand-in knows --------===//
// A test compares these sizes and defaults with the real library's.

#pragma once

#include <cstdint>
#include <map>

#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

namespace weir::emulator {

struct Attribute {
  size_t sizeBytes;
  uint64_t value;
};
using Attributes = std::map<int, Attribute>;

inline Attributes getLayoutDefaults() {
  return {{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, 1}},
          {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8, 0}}};
}

inline Attributes getOperationDefaults() {
  return {{CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
          {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
          {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, CUBLASLT_EPILOGUE_DEFAULT}},
          {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8, 0}}};
}

inline Attributes getPreferenceDefaults() {
  return {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8, 0}},
          {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           {4, CUBLASLT_REDUCTION_SCHEME_MASK}},
          {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, {4, 256}},
          {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, {4, 256}},
          {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, {4, 256}},
          {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, {4, 256}},
          {CUBLASLT_MATMUL_PREF_IMPL_MASK, {8, UINT64_MAX}}};
}

} // namespace weir::emulator
