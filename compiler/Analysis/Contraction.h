//===- Contraction.h - Dots and convolutions as batched GEMMs -------------===//
// Every target sees a contraction as `batches` products of an M x K matrix with
// a K x N matrix. For a convolution this is the implicit GEMM: batches are its
// groups, M counts output pixels, N output features, and K the filter's taps
// and input features.

#pragma once

#include "compiler/Analysis/Box.h"
#include "compiler/Analysis/OpKinds.h"

namespace weir {

/// One operand of a dot, as a batch of matrices.
struct DotOperand {
  DotOperand(stablehlo::DotGeneralOp op, unsigned number);

  SmallVector<int64_t, 4> getShape(ArrayRef<int64_t> dims) const {
    return pick(shapeOf(value), dims);
  }
  /// `free` is a row of the left operand, or a column of the right one.
  Point getPoint(const Index &batch, const Index &k, const Index &free) const;

  Value value;
  ArrayRef<int64_t> batchDims, kDims;
  SmallVector<int64_t> freeDims;
};

/// The point of a convolution's input, or of its padding, that is multiplied by
/// the kernel's element at `kernel` for the result's at `result`.
Point getInputPoint(stablehlo::ConvolutionOp op, ArrayRef<Index> result,
                    ArrayRef<Index> kernel);

struct Contraction {
  /// The point of a tensor for three indices of the GEMM.
  using Locator = std::function<Point(Index, Index, Index)>;

  struct Operand {
    Value value;
    /// M for the left operand, and N for the right one.
    int64_t size = 0;
    /// Takes a batch, a position along K, and a position along `size`.
    Locator locate;
    /// Whether this is a convolution's input, so that points may lie outside.
    bool isPadded = false;
    /// The dimensions that make up `size`, and the part of them that is needed.
    Box box;
    /// If `isPadded`: the part of the tensor outside which it counts as zero.
    Extents extents;
  };

  /// `op` is a dot or a convolution. The K of a convolution follows the order
  /// of the filter's dimensions, or with `featuresLast` ends with input
  /// features.
  explicit Contraction(Operation *op, bool featuresLast = false);
  /// For a product that is only part of an op. The caller sets the fields.
  Contraction() = default;

  int64_t getK() const { return product(kShape); }

  /// Exchanges the operands, and so M and N.
  void transpose();

  Operand lhs, rhs;
  Value result;
  /// Takes a batch, a position along M, and a position along N.
  Locator locateResult;
  int64_t batches = 1;
  /// The sizes of the dimensions that make up K.
  SmallVector<int64_t, 4> kShape;
  /// The batches that are needed, and the only part of K that may be summed.
  Box batchBox, kBox;
};

} // namespace weir
