//===- TrimToExtents.cpp - Find how much of each value a call needs -------===//
// Demand flows back from the results, and each mask cuts it to a true size.
// Kernels then skip what nothing needs. They may also overshoot, as with the
// last vector of a row, so only a reduction has to stop exactly. One whose
// operand is masked with its own identity takes over the mask's extents, and
// fuses as in a static program:
//   dot(mask(p, [8, n], 0), mask(v, [n, 64], 0))  =>  dot(p, v), with K = n
// Expects: placed ops, and no work for load time. Ensures: no mask is left, and
// ops have `kExtentsAttr` and `kOperandExtentsAttr` unless those are whole.

#include "compiler/Analysis/Masks.h"
#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Extents/Copies.h"
#include "compiler/Extents/Demand.h"
#include "compiler/Extents/Exchanges.h"
#include "compiler/Extents/Passes.h"

namespace weir::extents {
using namespace stablehlo;
namespace {

/// Whether a mask fills the end of each row with the least integer.
bool isMaskedWithLeast(Value tensor) {
  auto mask = tensor.getDefiningOp<MaskOp>();
  auto filler =
      mask && mask.getFiller()
          ? dyn_cast_or_null<IntegerAttr>(getSplatElement(mask.getFiller()))
          : nullptr;
  return filler &&
         isWhole(ArrayRef(readExtents(mask.getExtents())).drop_back(),
                 shapeOf(tensor).drop_back()) &&
         (filler.getType().isUnsignedInteger() || filler.getType().isInteger(1)
              ? filler.getValue().isZero()
              : filler.getValue().isMinSignedValue());
}

/// How many of the leading operands of `op` are masks that its kernel can
/// apply by itself.
unsigned countAbsorbedMasks(Operation *op) {
  if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
    // Only the sum can stop early, so the filters' other dimension stays whole.
    int64_t dim =
        convolution.getDimensionNumbers().getKernelOutputFeatureDimension();
    std::optional<Extents> filters = matchZeroMask(op->getOperand(1));
    return !matchZeroMask(op->getOperand(0))                               ? 0
           : filters && (*filters)[dim] == shapeOf(op->getOperand(1))[dim] ? 2
                                                                           : 1;
  }
  if (isa<chlo::TopKOp>(op))
    return isMaskedWithLeast(op->getOperand(0)) ? 1 : 0;
  if (auto dot = dyn_cast<DotGeneralOp>(op))
    return hasZeroPadding(dot) ? 2 : 0;
  return isa<ReduceOp, ReduceWindowOp>(op) && getMaskedExtents(op)
             ? op->getNumResults()
             : 0;
}

/// `wanted`, cut to the extents of `mask`. Where it is not clear which is the
/// smaller, the mask's keep formulas short.
Extents cutToMask(Extents wanted, MaskOp mask) {
  for (auto [size, limit] :
       llvm::zip_equal(wanted, readExtents(mask.getExtents())))
    if (size != limit && (limit - size).getMin() < 0)
      size = limit;
  return wanted;
}

/// Puts each new op on the device of `model`, and gives it `extents`.
struct Annotator : OpBuilder::Listener {
  Annotator(Value model, Extents extents)
      : model(model), extents(std::move(extents)) {}

  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    setDevice(op, getDevice(model));
    if (shapeOf(op->getResult(0)) == shapeOf(model))
      setExtents(op, extents);
  }

  Value model;
  Extents extents;
};

class Trimmer {
public:
  void trim(Block &block, ArrayRef<Extents> yielded) {
    for (auto [use, extents] : llvm::zip(block.back().getOpOperands(), yielded))
      demand(use, extents);
    auto ops =
        llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
    for (Operation *op : llvm::reverse(ops)) {
      if (isControlFlow(op))
        trimControlFlow(op);
      else if (auto mask = dyn_cast<MaskOp>(op))
        removeMask(mask);
      else if (isExchange(op))
        trimExchange(op);
      else
        trimOp(op);
    }
  }

private:
  void demand(OpOperand &use, Extents extents) {
    if (auto mask = use.get().getDefiningOp<MaskOp>();
        mask && !mask.getFiller())
      extents = cutToMask(extents, mask);
    require(use.get(), extents);
    if (isWhole(extents, shapeOf(use.get())) || !needsCopy(use))
      return;
    copyLivePart(use, extents);
    require(use.get(), extents);
  }

  void require(Value value, const Extents &extents) {
    auto [entry, isNew] = needs.try_emplace(value, extents);
    if (!isNew)
      entry->second = unite(entry->second, extents);
  }

  /// What is needed of any of `values`, which have one shape.
  Extents getNeed(ValueRange values) const {
    std::optional<Extents> all;
    for (Value value : values)
      if (auto found = needs.find(value); found != needs.end())
        all = all ? unite(*all, found->second) : found->second;
    return all.value_or(getWhole(shapeOf(values[0])));
  }

  /// A carried value keeps the true size that the mask on its start gives.
  void trimControlFlow(Operation *op) {
    SmallVector<Extents> results;
    for (OpResult result : op->getResults())
      results.push_back(isLoop(op) ? getWhole(shapeOf(result))
                                   : getNeed(result));
    for (size_t i = 0; isLoop(op) && i < results.size(); ++i) {
      if (auto mask = op->getOperand(i).getDefiningOp<MaskOp>();
          mask && !mask.getFiller())
        results[i] = readExtents(mask.getExtents());
      demand(op->getOpOperand(i), results[i]);
    }
    for (Region &region : op->getRegions())
      trim(region.front(), isCondition(region) ? ArrayRef<Extents>() : results);
  }

  void trimExchange(Operation *exchange) {
    Extents wanted = getNeed(exchange->getResults());
    Extents sent = getDemand(exchange->getOpOperand(0), wanted);
    if (auto mask = exchange->getOperand(0).getDefiningOp<MaskOp>();
        mask && !mask.getFiller())
      sent = cutToMask(sent, mask);
    Operation *before = exchange->getPrevNode(),
              *after = exchange->getNextNode();
    sent = packExchange(exchange, sent);
    needs.erase(exchange->getResult(0));
    require(after->getPrevNode()->getResult(0), wanted);
    for (Operation *op = after->getPrevNode(); op != before;
         op = op->getPrevNode())
      op == exchange ? demand(op->getOpOperand(0), sent) : trimOp(op);
  }

  void trimOp(Operation *op) {
    Extents wanted = limitResult(op, getNeed(op->getResults()));
    if (op->getNumOperands() != 0 || isComputation(op))
      setExtents(op, wanted);
    unsigned absorbed = countAbsorbedMasks(op);
    SmallVector<Extents> used;
    for (OpOperand &use : op->getOpOperands()) {
      Extents &extents = used.emplace_back(getDemand(use, wanted));
      auto mask = use.get().getDefiningOp<MaskOp>();
      if (use.getOperandNumber() < absorbed) {
        extents = cutToMask(extents, mask);
        use.set(mask.getSource());
      } else if (mask && !mask.getFiller() && !takesOnlyIdentity(op)) {
        extents = cutToMask(extents, mask);
      }
      // A sort takes as much of each operand as of the first.
      demand(use, isa<SortOp>(op) ? used.front() : extents);
    }
    if (isDominant(op))
      setOperandExtents(op, used);
  }

  /// Whether the extents of the operands of `op` bound a reduction.
  static bool takesOnlyIdentity(Operation *op) {
    return isa<ReduceOp, ReduceWindowOp, DotGeneralOp, ConvolutionOp,
               chlo::TopKOp>(op);
  }

  void removeMask(MaskOp mask) {
    Extents wanted = getNeed(mask.getResult());
    Value result = mask.getSource();
    if (!mask->use_empty()) {
      require(result, cutToMask(wanted, mask));
      Annotator annotator(mask, wanted);
      ImplicitLocOpBuilder b(mask.getLoc(), mask, &annotator);
      if (mask.getFiller())
        result = fill(b, mask, wanted);
    }
    needs.erase(mask);
    mask.replaceAllUsesWith(result);
    mask.erase();
  }

  /// The mask as ordinary ops, for the part `wanted` of it.
  static Value fill(ImplicitLocOpBuilder &b, MaskOp mask,
                    const Extents &wanted) {
    Expr x(b, mask.getSource());
    std::optional<Expr> isLive;
    bool fillsCapacity = false;
    for (auto [dim, size] : llvm::enumerate(readExtents(mask.getExtents()))) {
      if ((size - wanted[dim]).getMin() >= 0)
        continue;
      fillsCapacity |= wanted[dim].isConstant();
      Type type = b.getIntegerType(llvm::isInt<32>(x.shape()[dim]) ? 32 : 64);
      Expr end =
          x.make<SizeOp>(getScalarType(type), size.toAttribute(b.getContext()));
      Expr isBefore =
          Expr::iota(b, x.type().clone(type), dim) < end.broadcast(x.shape());
      isLive = isLive ? *isLive & isBefore : isBefore;
    }
    // Fused with the fill, the producer would compute all of the padding too.
    if (Operation *producer = x.get().getDefiningOp();
        fillsCapacity && producer && isComputation(producer) &&
        !isFree(producer))
      x = x.make<FusionBarrierOp>(x.get());
    return isLive ? select(*isLive, x,
                           Expr(b, mask.getFiller()).broadcast(x.shape()))
                  : x;
  }

  DenseMap<Value, Extents> needs;
};

} // namespace

LogicalResult trimToExtents(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function->hasAttr(kDimensionsAttr))
      continue;
    Trimmer().trim(function.front(),
                   llvm::map_to_vector(
                       function.front().back().getOperands(),
                       [](Value result) { return getWhole(shapeOf(result)); }));
    skipRepacking(function);
  }
  return success();
}

} // namespace weir::extents
