//===- CublasCall.h - A product, in cuBLASLt's descriptors ----------------===//
// The library's matrices are column-major. A row-major result is the transpose,
// so its D = A x B + C has the right operand as A, and the left one as B.

#pragma once

#include "hal_drivers/cuda/cublas/CublasApi.h"
#include "hal_drivers/cuda/cublas/Products.h"

namespace weir::hal::cuda {

/// The descriptors of one call. Making them needs no GPU, and about a
/// microsecond. `loadCublas` must have succeeded.
struct CublasCall {
  template <typename Handle, auto Destroy>
  struct Descriptor {
    Descriptor() = default;
    Descriptor(const Descriptor &) = delete;
    Descriptor &operator=(const Descriptor &) = delete;
    ~Descriptor() {
      if (handle)
        (cublas().*Destroy)(handle);
    }
    Handle handle = nullptr;
  };
  using Layout =
      Descriptor<cublasLtMatrixLayout_t, &CublasApi::MatrixLayoutDestroy>;

  /// The addresses of A, B, C, D and the bias, or the bytes that each of them
  /// is aligned to.
  enum Pointer : uint8_t { A, B, C, D, Bias, PointerCount };
  using Pointers = std::array<uint64_t, PointerCount>;

  /// Sets all but `preference`. For a search, `bias` may be its alignment.
  Status describe(const CudaProduct &product, uint64_t bias);
  /// Sets `preference`, to algorithms that round no more than Weir's kernel.
  Status restrictSearch(const CudaProduct &product, const Pointers &alignments,
                        uint64_t workspaceBytes);

  Descriptor<cublasLtMatmulDesc_t, &CublasApi::MatmulDescDestroy> operation;
  /// C has the layout of D.
  Layout a, b, d;
  /// Zero and one, in the type of the sums.
  const void *zero = nullptr, *one = nullptr;
  Descriptor<cublasLtMatmulPreference_t, &CublasApi::MatmulPreferenceDestroy>
      preference;
};

} // namespace weir::hal::cuda
