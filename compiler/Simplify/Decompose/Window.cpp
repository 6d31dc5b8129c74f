//===- Window.cpp - The rare forms of sliding windows ---------------------===//

#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
using namespace stablehlo;

/// Whether the input is dilated or cropped, which kernels do not do.
static bool needsPadOp(const Window &window) {
  return llvm::any_of(window.inputDilations, [](int64_t d) { return d > 1; }) ||
         llvm::any_of(joinDims(window.low, window.high),
                      [](int64_t pad) { return pad < 0; });
}

/// Dilates and pads `input` as the window would, along its dimensions `dims`.
static Value padForWindow(ImplicitLocOpBuilder &b, Value input, Value filler,
                          const Window &window, ArrayRef<int64_t> dims) {
  Shape low(rankOf(input), 0), high = low, interior = low;
  for (auto [i, d] : llvm::enumerate(dims)) {
    low[d] = window.low[i];
    high[d] = window.high[i];
    interior[d] = window.inputDilations[i] - 1;
  }
  return PadOp::create(b, input, filler, low, high, interior);
}

static void clearPadding(Window &window) {
  llvm::fill(window.low, 0);
  llvm::fill(window.high, 0);
  llvm::fill(window.inputDilations, 1);
}

void normalizeReduceWindow(ReduceWindowOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Window window = getWindow(op);
  if (needsPadOp(window)) {
    Shape dims = llvm::to_vector(llvm::seq(std::ssize(window.sizes)));
    for (auto [i, init] : llvm::enumerate(op.getInitValues()))
      op->setOperand(i, padForWindow(b, op.getOperand(i), init, window, dims));
    clearPadding(window);
  }
  op.setWindowStrides(window.strides);
  op.setWindowDilations(window.dilations);
  op.setBaseDilations(window.inputDilations);
  op.setPaddingAttr(getPaddingAttr(b.getContext(), window.low, window.high));
}

/// Turns batch groups into feature groups: splits the batch into `groups`, and
/// makes that the major part of the feature dimension.
static Expr groupFeatures(Expr input, ConvDimensionNumbersAttr dims,
                          int64_t groups) {
  int64_t batch = dims.getInputBatchDimension();
  int64_t feature = dims.getInputFeatureDimension();
  Shape shape(input.shape());
  shape[batch] /= groups;
  Shape split = shape;
  split.insert(split.begin() + batch, groups);
  Shape order = getOtherDims(std::ssize(split), batch);
  order.insert(order.begin() + feature, batch);
  shape[feature] *= groups;
  return input.make<TransposeOp>(input.reshape(split).get(), order)
      .reshape(shape);
}

static Replacement normalizeConvolution(ImplicitLocOpBuilder &b,
                                        ConvolutionOp op) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  Expr input(b, op.getLhs());
  if (int64_t groups = op.getBatchGroupCount(); groups > 1) {
    input = groupFeatures(input, dims, groups);
    op.setFeatureGroupCount(groups);
    op.setBatchGroupCount(1);
  }

  Window window = getWindow(op);
  if (needsPadOp(window)) {
    Value zero = Expr::full(b, getScalarType(input.element()), 0);
    input = {b, padForWindow(b, input, zero, window,
                             dims.getInputSpatialDimensions())};
    clearPadding(window);
  }

  Shape reversed;
  for (auto [d, isReversed] :
       llvm::zip(dims.getKernelSpatialDimensions(),
                 op.getWindowReversal().value_or(ArrayRef<bool>())))
    if (isReversed)
      reversed.push_back(d);
  op.removeWindowReversalAttr();
  op->setOperands({input, Expr(b, op.getRhs()).reverse(reversed)});
  op.setWindowStrides(window.strides);
  op.setRhsDilation(window.dilations);
  op.setLhsDilation(window.inputDilations);
  op.setPaddingAttr(getPaddingAttr(b.getContext(), window.low, window.high));
  return {};
}

/// The index of the element that each window selects, along the last dimension
/// of the shape `flat`, or -1 if the window holds only padding.
static Expr selectIndices(ImplicitLocOpBuilder &b, SelectAndScatterOp op,
                          ArrayRef<int64_t> flat) {
  Expr operand(b, op.getOperand());
  int64_t count = flat.back(), batchRank = std::ssize(flat) - 1;
  Type indexType = llvm::isInt<32>(count) ? b.getI32Type() : b.getI64Type();
  Expr indices =
      Expr::iota(b, RankedTensorType::get(count, indexType), 0)
          .reshape(operand.shape().drop_front(batchRank))
          .broadcast(operand.shape(),
                     llvm::to_vector(llvm::seq(batchRank, operand.rank())));
  Expr none = Expr::full(b, getScalarType(indexType), -1);
  auto search = createReduceWindow(b, {operand, indices},
                                   {op.getInitValue(), none}, getWindow(op));
  search->setAttr(kStartsFromIdentityAttr, b.getUnitAttr());
  setOperandExtents(search, getOperandExtents(op, 0));

  Type scalar = op.getInitValue().getType();
  auto keepSelected = [&](ValueRange x) {
    Expr best(b, x[0]), bestIndex(b, x[1]), next(b, x[2]), nextIndex(b, x[3]);
    Expr wins(b, inlineBody(b, op.getSelect(), {best, next}).front());
    Expr stays = (nextIndex < 0) | ((bestIndex >= 0) & wins);
    return Values{select(stays, best, next),
                  select(stays, bestIndex, nextIndex)};
  };
  buildBody(b, search.getBody(), {scalar, none.type(), scalar, none.type()},
            keepSelected);
  return {b, mask(b, search.getResult(1), getOperandExtents(op, 1), none)};
}

/// A reduce_window finds the selected indices, and a scatter adds the source
/// there, ignoring the out-of-range index -1. Leading dimensions that the
/// window does not span stay batch dimensions, so that they can be sharded.
static Replacement lowerSelectAndScatter(ImplicitLocOpBuilder &b,
                                         SelectAndScatterOp op) {
  Window window = getWindow(op);
  ArrayRef<int64_t> shape = op.getType().getShape();
  Shape batch;
  for (int64_t d = 0;
       d < std::ssize(shape) && window.sizes[d] == 1 &&
       window.strides[d] == 1 && window.low[d] == 0 && window.high[d] == 0;
       ++d)
    batch.push_back(d);
  int64_t last = std::ssize(batch);
  Expr flat = Expr(b, op.getInitValue())
                  .broadcast(joinDims(shape.take_front(last),
                                      product(shape.drop_front(last))));
  Expr indices = selectIndices(b, op, flat.shape());
  auto dims = ScatterDimensionNumbersAttr::get(b.getContext(), {}, last, batch,
                                               batch, last, indices.rank());
  auto scatter =
      ScatterOp::create(b, TypeRange(flat.type()), ValueRange(flat.get()),
                        indices, ValueRange(op.getSource()), dims);
  scatter.getUpdateComputation().takeBody(op.getScatter());
  return Expr(b, scatter.getResult(0)).reshape(op.getType().getShape());
}

void addWindowRewrites(Rewrites &rewrites) {
  rewrites.add<ReduceWindowOp, ConvolutionOp, SelectAndScatterOp>(dropIfEmpty);
  rewrites.add<ConvolutionOp>(normalizeConvolution);
  rewrites.add<SelectAndScatterOp>(lowerSelectAndScatter);
}

} // namespace weir::simplifier
