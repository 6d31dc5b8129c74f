//===- Cublas.h - cuBLASLt, in place of a kernel that is a product --------===//
// This interface needs none of the library's headers. A build without them
// behaves as a machine without the library does.

#pragma once

#include "hal_drivers/cuda/Context.h"
#include "hal_drivers/cuda/cublas/Products.h"

namespace weir::hal::cuda {

/// One product, with its algorithm. `addresses` are those of the kernel's
/// bindings, and the context must be current.
/// Threading: immutable, so any thread may use it.
class Matmul {
public:
  virtual ~Matmul() = default;

  /// Queues the product.
  virtual Status launch(std::span<const CUdeviceptr> addresses,
                        CUstream stream) const = 0;
  /// The product as a graph that may be a child of any other, also of the body
  /// of a conditional node. Queues nothing, so a failure does no harm. Null if
  /// Weir may not capture on this GPU.
  virtual Result<Graph>
  capture(std::span<const CUdeviceptr> addresses) const = 0;
};

/// One device's use of the library. Threading: any thread may use it.
/// Ownership: it must outlive its products.
class Cublas {
public:
  /// Loads nothing yet.
  static std::unique_ptr<Cublas> create(Ref<const Context> context);
  virtual ~Cublas() = default;

  /// Chooses an algorithm for a dispatch with these ranges, which have passed
  /// `checkProduct`. The choice does not depend on addresses, so results repeat
  /// bit for bit. Fails if there is no library, or it has no algorithm.
  virtual Result<Ref<const Matmul>> prepare(const CudaProduct &product,
                                            std::span<const Range> ranges) = 0;
};

} // namespace weir::hal::cuda
