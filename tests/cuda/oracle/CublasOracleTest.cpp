// NVIDIA's own cuBLASLt makes descriptors without a GPU. So it can judge those
// of the driver, and the attributes of the stand-in.

#include "hal_drivers/cuda/cublas/CublasCall.h"
#include "tests/cuda/libcuda/CublasAttributes.h"
#include "tests/runtime/StatusMatchers.h"

namespace weir::hal::cuda {

// These two take the place of CublasApi.cpp, which needs a driver.

const CublasApi &cublas() {
#define WEIR_CUBLAS_LINK(name) &cublasLt##name,
  static const CublasApi kLinked = {WEIR_CUBLAS_FUNCTIONS(WEIR_CUBLAS_LINK)};
#undef WEIR_CUBLAS_LINK
  return kLinked;
}

Status checkCublas(cublasStatus_t status, const char *function) {
  EXPECT_EQ(status, CUBLAS_STATUS_SUCCESS) << function;
  return {};
}

namespace {

template <typename Handle, typename Which>
using Getter = cublasStatus_t (*)(Handle, Which, void *, size_t, size_t *);

/// The attribute's size, and its value.
template <typename Handle, typename Which>
std::pair<size_t, uint64_t> read(Getter<Handle, Which> get, Handle handle,
                                 int which) {
  size_t sizeBytes = 0;
  uint64_t value = 0;
  EXPECT_EQ(get(handle, static_cast<Which>(which), nullptr, 0, &sizeBytes), 0);
  EXPECT_EQ(
      get(handle, static_cast<Which>(which), &value, sizeBytes, &sizeBytes), 0);
  return {sizeBytes, value};
}

TEST(CublasOracleTest, TheStandInHasTheLibrarysSizesAndDefaults) {
  auto compare = [](auto get, auto handle, const emulator::Attributes &known) {
    for (auto [which, attribute] : known)
      EXPECT_EQ(read(get, handle, which),
                std::pair(attribute.sizeBytes, attribute.value))
          << which;
  };
  cublasLtMatrixLayoutOpaque_t layout;
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatmulPreferenceOpaque_t preference;
  cublasLtMatrixLayoutInit(&layout, CUDA_R_32F, 4, 4, 4);
  cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatmulPreferenceInit(&preference);
  compare(cublasLtMatrixLayoutGetAttribute, &layout,
          emulator::getLayoutDefaults());
  compare(cublasLtMatmulDescGetAttribute, &operation,
          emulator::getOperationDefaults());
  compare(cublasLtMatmulPreferenceGetAttribute, &preference,
          emulator::getPreferenceDefaults());
}

TEST(CublasOracleTest, TheLibraryTakesTheDriversDescriptors) {
  for (std::string_view types : schema::kCudaProductTypes) {
    CudaProduct product{types,           3,  16, 32, 64, {{0}, 1, 72, 2048},
                        {{1}, 0, 40, 0}, {}, {2}};
    CublasCall call;
    must(call.describe(product, 0x1010));
    must(call.restrictSearch(product, {16, 8, 4, 16, 16}, 1 << 20));
    auto describe = [](const CublasCall::Layout &layout) {
      std::vector<uint64_t> values;
      for (int which :
           {CUBLASLT_MATRIX_LAYOUT_ROWS, CUBLASLT_MATRIX_LAYOUT_COLS,
            CUBLASLT_MATRIX_LAYOUT_LD, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
            CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET})
        values.push_back(
            read(cublasLtMatrixLayoutGetAttribute, layout.handle, which)
                .second);
      return values;
    };
    EXPECT_THAT(describe(call.a), ::testing::ElementsAre(32, 64, 40, 3, 0));
    EXPECT_THAT(describe(call.b), ::testing::ElementsAre(64, 16, 72, 3, 2048));
    EXPECT_THAT(describe(call.d), ::testing::ElementsAre(32, 16, 32, 3, 512));
    auto get = [&](int which) {
      return read(cublasLtMatmulDescGetAttribute, call.operation.handle, which)
          .second;
    };
    EXPECT_EQ(get(CUBLASLT_MATMUL_DESC_BIAS_POINTER), 0x1010U);
    EXPECT_EQ(get(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) ==
                  CUBLAS_COMPUTE_32F_FAST_TF32,
              types == "tf32->f32");
  }
}

} // namespace
} // namespace weir::hal::cuda
