//===- Gemm.h - Dots and convolutions as the CPU's GEMMs ------------------===//
// Vectors run along N. A *panel* is the right operand's columns for one
// register tile, over all of K.

#pragma once

#include "compiler/Codegen/Cpu/Kernels.h"

namespace weir::codegen::cpu {

/// `length` consecutive positions along K that are `stride` apart in memory.
struct KRun {
  int64_t length, stride;
};

/// The longest run that divides `k`, for the offsets that `locate` gives. A run
/// that is not all of K is at most `limit` long.
KRun findKRun(int64_t k, int64_t limit, IndexPool &pool,
              function_ref<Index(Index)> locate);

/// An input of a dispatch, and the layout that its kernel reads fastest.
struct LayoutRequest {
  BlockArgument input;
  fusion::LayoutAttr layout;
};

/// Filters with output features innermost: in panels of `tileN` for Winograd's
/// `window`, or else for a loop. Empty unless the filters are an input.
LayoutRequest getFilterLayout(stablehlo::ConvolutionOp op, int64_t tileN = 1,
                              int64_t window = 0);

struct Gemm : Contraction {
  Gemm(Operation *op, const Machine &machine, bool swap = false);

  int64_t getM() const { return lhs.size; }
  int64_t getN() const { return rhs.size; }

  /// The columns of `panel`, for panels of `tileN`.
  Span getColumns(KernelBuilder &b, int64_t tileN, const Index &panel) const {
    return b.cut(b.cover(rhs.box), tileN, panel);
  }

  /// Converts an element of either operand.
  Value toSumType(KernelBuilder &b, Value element) const;
  /// The element at `operand.locate(batch, k, free)`, in `sumType`. Here and in
  /// all of a kernel's loops, M and K number just their live positions.
  Value read(Evaluator &evaluator, const Operand &operand, const Index &batch,
             const Index &k, const Index &free) const;

  /// Nothing if the left operand cannot be read in place.
  std::optional<KRun> findLhsRun(int64_t kBlock) const;
  /// Some rows of the left operand, in place or packed.
  Matrix getLhs(Evaluator &evaluator, CpuAccess access, const Index &batch,
                const Span &rows) const;

  /// How the right operand lies in memory. Empty if it is computed.
  struct RhsStorage {
    RankedTensorType type;
    std::optional<int64_t> kStride;
    bool allowsInPlace = false;
  };
  RhsStorage getRhsStorage(int64_t tileN) const;
  /// What the right operand's element at `point` is made from: one element, or
  /// for a narrow weight its word, scale, zero and offset.
  SmallVector<Element, 1> traceRhs(const Point &point, IndexPool &pool) const;
  /// The layouts that make each panel of those contiguous, where there are any.
  SmallVector<LayoutRequest, 1> getPanelLayouts(int64_t tileN) const;

  /// The accumulators' type, and how many of them fill a register.
  Type sumType;
  int64_t lanes;
};

/// A convolution whose blocks of M are bands of whole lines of the result. The
/// bands cut one spatial dimension, and the dimensions before it are batches.
struct ImplicitGemm : Gemm {
  /// Cuts the outermost dimension whose lines have at most `blockM` pixels.
  ImplicitGemm(stablehlo::ConvolutionOp op, const Machine &machine,
               int64_t blockM);

  /// The result's spatial shape in one batch, and the dimension that is cut.
  SmallVector<int64_t, 4> pixelShape;
  size_t bandDim = 0;
  int64_t linePixels;
};

bool canUseWinograd(stablehlo::ConvolutionOp op);
/// Batches are the positions in a transformed tile, and M counts tiles.
Gemm getWinogradGemm(stablehlo::ConvolutionOp op, const Machine &machine,
                     int64_t window);

/// Wraps a tile's K loop: takes the rows, and a function that emits the loop.
using TileWrapper = function_ref<void(Span, function_ref<void()>)>;

/// Emits the microkernel's loops, which multiply `rows` of `lhs` by one panel.
/// A whole panel's width goes to `sums`, whose columns count from the panel's
/// first. A `wrapper` needs K to be one block, or `rhs = along_k`.
void multiplyPanel(KernelContext &context, const Gemm &gemm,
                   CpuConfigAttr config, const Index &batch, const Matrix &lhs,
                   const Span &rows, const Index &panel, const Matrix &sums,
                   TileWrapper wrapper = {});

/// One workgroup's part of a GEMM.
struct GemmBlock {
  Index batch;
  Span rows, panels;
};
GemmBlock distributeGemm(KernelContext &context, const Box &batches,
                         const Gemm &gemm);

/// Emits a GEMM and its epilogue. `getLhs` takes a batch and a block's rows.
void emitTiledGemm(KernelContext &context, const Gemm &gemm,
                   function_ref<Matrix(Index, Span)> getLhs);

/// The size of the fewest equal blocks of at most `limit` that cover `count`.
inline int64_t getEvenBlock(int64_t count, int64_t limit) {
  return divideCeilSigned(count, divideCeilSigned(count, limit));
}

} // namespace weir::codegen::cpu
