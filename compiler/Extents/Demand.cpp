//===- Demand.cpp - What part of its operands an op needs -----------------===//
// The whole operand is always a right answer, and is the answer for any op or
// dimension without a rule. Import puts a mask there, which says the true size.

#include "compiler/Extents/Demand.h"

#include "compiler/Analysis/Contraction.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Extents/Exchanges.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::extents {
using namespace stablehlo;
namespace {

/// Each method narrows `needed`, which starts as the whole operand.
struct Rules {
  /// Dimensions in which the result has the operand's size, and its positions.
  void passAlike(ArrayRef<int64_t> except) {
    for (int64_t dim : getOtherDims(std::ssize(shape), except))
      needed[dim] = wanted[dim];
  }
  void pass(ArrayRef<int64_t> own, ArrayRef<int64_t> inResult) {
    for (auto [dim, from] : llvm::zip_equal(own, inResult))
      needed[dim] = wanted[from];
  }
  /// The end of the last of the first `count` windows.
  static Size getReach(const Window &window, size_t i, Size count) {
    return (count - 1) * window.strides[i] +
           (window.sizes[i] - 1) * window.dilations[i] + 1 - window.low[i];
  }

  void apply(BroadcastInDimOp op) {
    for (auto [dim, to] : llvm::enumerate(op.getBroadcastDimensions()))
      if (shape[dim] != 1)
        needed[dim] = wanted[to];
  }
  void apply(ReshapeOp op) {
    needed = reshapeExtents(wanted, shapeOf(op), shape);
  }
  void apply(TransposeOp op) {
    pass(op.getPermutation(), getOtherDims(std::ssize(shape), {}));
  }
  void apply(ReverseOp op) { passAlike(op.getDimensions()); }
  void apply(ShiftOp op) { passAlike(static_cast<int64_t>(op.getDim())); }
  void apply(SortOp op) { passAlike(op.getDimension()); }
  void apply(chlo::TopKOp) { passAlike(std::ssize(shape) - 1); }

  void apply(SliceOp op) {
    for (auto [dim, start] : llvm::enumerate(op.getStartIndices()))
      if (shapeOf(op)[dim] != 0)
        needed[dim] =
            shapeOf(op)[dim] == 1
                ? start + 1
                : (wanted[dim] - 1) * op.getStrides()[dim] + start + 1;
  }
  void apply(PadOp op) {
    for (auto [dim, low] : llvm::enumerate(op.getEdgePaddingLow()))
      needed[dim] =
          divideCeil(wanted[dim] - low, op.getInteriorPadding()[dim] + 1);
  }
  void apply(ConcatenateOp op) {
    needed = Extents(wanted);
    for (Value earlier : op.getInputs().take_front(number))
      needed[op.getDimension()] =
          needed[op.getDimension()] - shapeOf(earlier)[op.getDimension()];
  }
  void apply(DynamicSliceOp op) {
    for (auto [dim, size] : llvm::enumerate(shapeOf(op)))
      if (size == shape[dim])
        needed[dim] = wanted[dim];
  }
  void apply(DynamicUpdateSliceOp op) {
    for (auto [dim, size] : llvm::enumerate(shapeOf(op)))
      if (size == shape[dim])
        needed[dim] = wanted[dim];
  }
  void apply(RegroupOp op) {
    needed = Extents(wanted.take_front(op.getDim()));
    needed.append(readExtents(op.getFrom()));
    llvm::append_range(needed,
                       wanted.drop_front(op.getDim() + op.getTo().size()));
  }

  void apply(GatherOp op) {
    Indexing indexing(op);
    Extents batch = getWhole(shapeOf(indexing.indices));
    for (auto [source, size] : llvm::zip_equal(indexing.getSources(), wanted))
      if (!source.isWindow)
        batch[source.dim] = size;
      else if (number == 0 &&
               (indexing.windowShape[source.dim] == shape[source.dim] ||
                !llvm::is_contained(indexing.startDims, source.dim)))
        needed[source.dim] = size;
    if (number == 1) {
      needed = batch;
      return;
    }
    for (auto [dim, from] :
         llvm::zip_equal(indexing.operandBatchDims, indexing.indexBatchDims))
      needed[dim] = batch[from];
  }
  void apply(ScatterOp op) {
    if (number < op.getNumResults())
      needed = Extents(wanted);
  }

  void apply(ReduceOp op) {
    Shape kept = getOtherDims(std::ssize(shape), op.getDimensions());
    pass(kept, getOtherDims(std::ssize(kept), {}));
  }
  void apply(ReduceWindowOp op) {
    for (auto [dim, size] : llvm::enumerate(wanted))
      needed[dim] = getReach(getWindow(op), dim, size);
  }
  void apply(DotGeneralOp op) {
    DotOperand own(op, number);
    int64_t batch = std::ssize(own.batchDims), free = std::ssize(own.freeDims);
    int64_t first = number == 0 ? batch : std::ssize(wanted) - free;
    pass(own.batchDims, llvm::to_vector(llvm::seq(batch)));
    pass(own.freeDims, llvm::to_vector(llvm::seq(first, first + free)));
  }
  void apply(AttentionOp op) {
    bool hasRows = number != AttentionOp::kKey && number != AttentionOp::kValue;
    for (auto [dim, size] :
         llvm::zip(op.getOrder(), wanted.drop_front(op.getParts() ? 1 : 0)))
      if ((hasRows || dim < op.getBatchRank()) && shape[dim] != 1)
        needed[dim] = size;
    size_t keyDim = hasRows ? shape.size() - 1 : op.getBatchRank();
    if (op.getLiveKeys() && number != AttentionOp::kQuery && shape[keyDim] != 1)
      needed[keyDim] = Size(*op.getLiveKeys());
  }
  void apply(ConvolutionOp op) {
    ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
    if (number == 1)
      return pass(dims.getKernelOutputFeatureDimension(),
                  dims.getOutputFeatureDimension());
    pass(dims.getInputBatchDimension(), dims.getOutputBatchDimension());
    for (auto [i, in, out] : llvm::enumerate(dims.getInputSpatialDimensions(),
                                             dims.getOutputSpatialDimensions()))
      needed[in] = getReach(getWindow(op), i, wanted[out]);
  }

  unsigned number;
  ArrayRef<int64_t> shape;
  ArrayRef<Size> wanted;
  Extents needed = getWhole(shape);
};

} // namespace

Extents getDemand(OpOperand &use, ArrayRef<Size> wanted) {
  Operation *op = use.getOwner();
  Rules rules{use.getOperandNumber(), shapeOf(use.get()), wanted};
  if (rules.shape.empty())
    return {};
  if (isExchange(op))
    return getSentExtents(op, Extents(wanted));
  if (isElementwise(op) || isa<MaskOp, BarrierOp, FusionBarrierOp>(op))
    return Extents(wanted);
  if (!isa<RegroupOp, AttentionOp>(op) &&
      isWhole(wanted, shapeOf(op->getResult(0))))
    return rules.needed;
  TypeSwitch<Operation *>(op)
      .Case<BroadcastInDimOp, ReshapeOp, TransposeOp, ReverseOp, ShiftOp,
            SortOp, chlo::TopKOp, SliceOp, PadOp, ConcatenateOp, DynamicSliceOp,
            DynamicUpdateSliceOp, RegroupOp, GatherOp, ScatterOp, ReduceOp,
            ReduceWindowOp, DotGeneralOp, ConvolutionOp, AttentionOp>(
          [&](auto known) { rules.apply(known); });
  for (auto [size, capacity] : llvm::zip_equal(rules.needed, rules.shape))
    size =
        size.getCost() > kMaxSizeCost ? capacity : min(max(size, 0), capacity);
  return rules.needed;
}

Extents limitResult(Operation *op, Extents wanted) {
  if (auto regroup = dyn_cast<RegroupOp>(op))
    for (auto [i, size] : llvm::enumerate(readExtents(regroup.getTo())))
      wanted[regroup.getDim() + i] = size;
  return wanted;
}

} // namespace weir::extents
