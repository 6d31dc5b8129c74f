#include "hal_drivers/cuda/cublas/CublasCall.h"

#include <algorithm>

namespace weir::hal::cuda {
namespace {

struct Types {
  cudaDataType operand, result, sums;
  cublasComputeType_t compute;
};

/// In the order of `kCudaProductTypes`.
constexpr std::array<Types, schema::kCudaProductTypes.size()> kTypes = {{
    {CUDA_R_16BF, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    {CUDA_R_16BF, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    {CUDA_R_16F, CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    {CUDA_R_16F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    {CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    {CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
    {CUDA_R_64F, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F},
    {CUDA_R_8I, CUDA_R_32I, CUDA_R_32I, CUBLAS_COMPUTE_32I},
}};

const Types &getTypes(const CudaProduct &product) {
  return kTypes[std::ranges::find(schema::kCudaProductTypes, product.types) -
                schema::kCudaProductTypes.begin()];
}

/// `lines` of `length` contiguous elements are the library's columns.
Status makeLayout(CublasCall::Layout &layout, cudaDataType type, int64_t length,
                  int64_t lines, int64_t stride, int32_t batches,
                  int64_t batchStride) {
  WEIR_TRY(WEIR_CUBLAS(MatrixLayoutCreate, &layout.handle, type, length, lines,
                       stride));
  if (batches == 1)
    return {};
  WEIR_TRY(WEIR_CUBLAS(MatrixLayoutSetAttribute, layout.handle,
                       CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches,
                       sizeof(batches)));
  return WEIR_CUBLAS(MatrixLayoutSetAttribute, layout.handle,
                     CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &batchStride,
                     sizeof(batchStride));
}

} // namespace

Status CublasCall::describe(const CudaProduct &product, uint64_t bias) {
  static constexpr float kFloatOne = 1;
  static constexpr double kDoubleOne = 1;
  static constexpr int32_t kIntegerOne = 1;
  static constexpr uint64_t kZeroBits = 0;
  const Types &types = getTypes(product);
  zero = &kZeroBits;
  one = &kFloatOne;
  if (types.sums == CUDA_R_64F)
    one = &kDoubleOne;
  if (types.sums == CUDA_R_32I)
    one = &kIntegerOne;

  WEIR_TRY(WEIR_CUBLAS(MatmulDescCreate, &operation.handle, types.compute,
                       types.sums));
  auto set = [&](cublasLtMatmulDescAttributes_t which, auto value) {
    return WEIR_CUBLAS(MatmulDescSetAttribute, operation.handle, which, &value,
                       sizeof(value));
  };
  WEIR_TRY(set(CUBLASLT_MATMUL_DESC_TRANSA,
               int32_t{product.rhs.isKMajor ? CUBLAS_OP_T : CUBLAS_OP_N}));
  WEIR_TRY(set(CUBLASLT_MATMUL_DESC_TRANSB,
               int32_t{product.lhs.isKMajor ? CUBLAS_OP_N : CUBLAS_OP_T}));
  if (product.bias.binding >= 0) {
    WEIR_TRY(
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS}));
    WEIR_TRY(set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));
  }

  auto batches = static_cast<int32_t>(product.batches);
  auto layOut = [&](Layout &layout, const CudaProduct::Operand &operand,
                    int64_t size) {
    return makeLayout(layout, types.operand,
                      operand.isKMajor ? product.k : size,
                      operand.isKMajor ? size : product.k, operand.stride,
                      batches, operand.batchStride);
  };
  WEIR_TRY(layOut(a, product.rhs, product.n));
  WEIR_TRY(layOut(b, product.lhs, product.m));
  return makeLayout(d, types.result, product.n, product.m, product.n, batches,
                    product.m * product.n);
}

Status CublasCall::restrictSearch(const CudaProduct &product,
                                  const Pointers &alignments,
                                  uint64_t workspaceBytes) {
  WEIR_TRY(WEIR_CUBLAS(MatmulPreferenceCreate, &preference.handle));
  auto set = [&](cublasLtMatmulPreferenceAttributes_t which, auto value) {
    return WEIR_CUBLAS(MatmulPreferenceSetAttribute, preference.handle, which,
                       &value, sizeof(value));
  };
  WEIR_TRY(set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspaceBytes));
  for (auto [which, pointer] :
       {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, A),
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, B},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, C},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, D}})
    WEIR_TRY(set(which, static_cast<uint32_t>(alignments[pointer])));
  // The other schemes of split-K round partial sums to the result's type.
  WEIR_TRY(set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
               uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  // Variables of the environment can make the library narrow f32 and f64.
  uint64_t refused = CUBLASLT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_16F;
  if (product.types == "f32->f32" || product.types == "f64->f64")
    refused |= CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32 |
               CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16F |
               CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16BF |
               CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_8I;
  return set(CUBLASLT_MATMUL_PREF_IMPL_MASK, ~refused);
}

} // namespace weir::hal::cuda
