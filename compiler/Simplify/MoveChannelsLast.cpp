//===- MoveChannelsLast.cpp - Use NHWC between convolutions ---------------===//
// Convolutions run fastest with vectors along the channels, so a convolution on
// channels-first (NCHW) tensors transposes twice. A network can instead stay
// channels-last (NHWC) from its first convolution to its last.
// Expects: simplified core ops. Ensures: the same, with channels last wherever
// that saves more transposing than it causes.

#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Rewrites.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;
using Order = SmallVector<int64_t>;

/// An op other than a convolution transposes element by element, which takes
/// about this many times as long as a convolution does for the same elements.
constexpr int64_t kGatherCost = 4;

bool commutesWithTranspose(Operation *op) {
  return isElementwise(op) ||
         isa<PadOp, SliceOp, ConcatenateOp, ReduceWindowOp, MaskOp, ShiftOp>(
             op);
}

/// For each op that could become channels-last, the permutation of its result.
llvm::MapVector<Operation *, Order> proposeOrders(ModuleOp module) {
  llvm::MapVector<Operation *, Order> orders;
  module.walk([&](Operation *op) {
    Order order;
    if (auto conv = dyn_cast<ConvolutionOp>(op)) {
      int64_t feature = conv.getDimensionNumbers().getOutputFeatureDimension();
      order = getOtherDims(conv.getType().getRank(), feature);
      order.push_back(feature);
    } else if (commutesWithTranspose(op) && op->getNumResults() == 1) {
      for (Value operand : op->getOperands())
        if (order.empty())
          order = orders.lookup(operand.getDefiningOp());
    }
    if (!isIdentityPermutation(order))
      orders[op] = order;
  });
  return orders;
}

bool isCheapInAnyOrder(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getOperand();
  return countElements(value) <= 1 ||
         isa_and_nonnull<BroadcastInDimOp, ConstantOp, IotaOp>(
             value.getDefiningOp());
}

/// How many fewer elements are transposed if `op` becomes channels-last.
int64_t getGain(Operation *op,
                const llvm::MapVector<Operation *, Order> &orders) {
  const Order &order = orders.find(op)->second;
  int64_t elements = countElements(op->getResult(0)), gain = 0;
  if (isa<ConvolutionOp>(op))
    gain += elements;
  else
    for (Value operand : op->getOperands())
      if (orders.lookup(operand.getDefiningOp()) != order &&
          !isCheapInAnyOrder(operand))
        gain -= kGatherCost * countElements(operand);

  for (OpOperand &use : op->getUses()) {
    auto conv = dyn_cast<ConvolutionOp>(use.getOwner());
    if (conv && use.getOperandNumber() == 0) {
      int64_t feature = conv.getDimensionNumbers().getInputFeatureDimension();
      gain += feature == order.back() ? elements : 0;
    } else if (!orders.contains(use.getOwner()) &&
               !isa<ReduceOp>(use.getOwner())) {
      gain -= kGatherCost * elements;
    }
  }
  return gain;
}

void reorderAttributes(Operation *op, ArrayRef<int64_t> order) {
  Order position = invertPermutationVector(order);
  TypeSwitch<Operation *>(op)
      .Case([&](ConvolutionOp op) {
        ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
        op.setDimensionNumbersAttr(ConvDimensionNumbersAttr::get(
            op.getContext(), dims.getInputBatchDimension(),
            dims.getInputFeatureDimension(), dims.getInputSpatialDimensions(),
            dims.getKernelInputFeatureDimension(),
            dims.getKernelOutputFeatureDimension(),
            dims.getKernelSpatialDimensions(),
            position[dims.getOutputBatchDimension()],
            position[dims.getOutputFeatureDimension()],
            pick(position, dims.getOutputSpatialDimensions())));
      })
      .Case([&](ConcatenateOp op) {
        op.setDimension(position[op.getDimension()]);
      })
      .Case([&](ShiftOp op) { op.setDim(position[op.getDim()]); })
      .Case([&](MaskOp op) {
        op.setExtentsAttr(
            ArrayAttr::get(op.getContext(), pick(op.getExtents(), order)));
      })
      .Case<PadOp, SliceOp, ReduceWindowOp>([&](Operation *op) {
        // Each array attribute of these ops has an entry for each dimension.
        for (NamedAttribute named : op->getAttrDictionary())
          if (auto array = dyn_cast<DenseI64ArrayAttr>(named.getValue()))
            op->setAttr(named.getName(),
                        DenseI64ArrayAttr::get(
                            op->getContext(), pick(array.asArrayRef(), order)));
      });
  if (auto reduce = dyn_cast<ReduceWindowOp>(op);
      reduce && reduce.getPadding()) {
    Window window = getWindow(reduce);
    reduce.setPaddingAttr(getPaddingAttr(
        op->getContext(), pick(window.low, order), pick(window.high, order)));
  }
}

/// Makes `op` work in `order`, between transposes that will mostly cancel.
void reorder(Operation *op, ArrayRef<int64_t> order) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  if (!isa<ConvolutionOp>(op))
    for (OpOperand &operand : op->getOpOperands())
      if (typeOf(operand.get()).getRank() != 0)
        operand.set(TransposeOp::create(b, operand.get(), order));
  reorderAttributes(op, order);
  Value result = op->getResult(0);
  result.setType(typeOf(result).clone(pick(shapeOf(result), order)));
  b.setInsertionPointAfter(op);
  auto back = TransposeOp::create(b, result, invertPermutationVector(order));
  result.replaceAllUsesExcept(back, back);
}

} // namespace

LogicalResult moveChannelsLast(ModuleOp module) {
  llvm::MapVector<Operation *, Order> orders = proposeOrders(module);
  // Ops that pass values to each other change together or not at all.
  llvm::EquivalenceClasses<Operation *> components;
  for (auto &[op, order] : orders) {
    components.insert(op);
    for (Value operand : op->getOperands())
      if (!isa<ConvolutionOp>(op) && orders.contains(operand.getDefiningOp()))
        components.unionSets(op, operand.getDefiningOp());
  }
  DenseMap<Operation *, int64_t> gains;
  for (auto &[op, order] : orders)
    gains[components.getLeaderValue(op)] += getGain(op, orders);
  for (auto &[op, order] : orders)
    if (gains[components.getLeaderValue(op)] > 0)
      reorder(op, order);
  return orders.empty() ? success() : simplify(module);
}

} // namespace weir::simplifier
