//===- CublasProduct.h - What the stand-in for cuBLASLt computes ----------===//

#pragma once

#include <cstdint>
#include <library_types.h>

namespace weir::emulator {

/// A batch of column-major matrices in a GPU's memory. Strides count elements.
struct Matrices {
  cudaDataType type;
  int64_t rows, columns, stride, batches, batchStride;
  uint64_t address = 0;
  bool isTransposed = false;

  uint64_t getElementBytes() const;
  /// From the first element to the end of the last.
  uint64_t getSpanBytes() const;
  /// The rows and the columns after the transposition.
  int64_t getHeight() const { return isTransposed ? columns : rows; }
  int64_t getWidth() const { return isTransposed ? rows : columns; }
};

/// `d = alpha * a x b + beta * c + bias`. The bias may have no address.
struct CublasProduct {
  Matrices a, b, c, d, bias;
  double alpha = 1, beta = 0;
  bool roundsToTf32 = false;

  void compute(int device) const;
};

} // namespace weir::emulator
