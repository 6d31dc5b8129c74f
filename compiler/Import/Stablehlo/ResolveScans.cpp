//===- ResolveScans.cpp - Running sums as reduce_window ops ---------------===//
// For a GPU, JAX writes `cumsum` as a `chlo.scan`, whose decomposition loops
// once for each element. Elsewhere it writes a reduce_window as long as the
// dimension, which `split-reductions` turns into a parallel scan.
// Expects: a valid module. Ensures: no composite has a region, and a scan that
// applies one associative op to one input, from that op's identity, is such a
// reduce_window. The new ops are not verified.

#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "mlir/IR/Matchers.h"

namespace weir::importer {
using namespace stablehlo;
namespace {

Attribute getOption(Operation *scan, StringRef name) {
  auto composite = dyn_cast<CompositeOp>(scan);
  if (!composite)
    return getAnyAttr(scan, name);
  DictionaryAttr options = composite.getCompositeAttributesAttr();
  return options ? options.get(name) : nullptr;
}

/// The op that combines an input with the carry. Null unless that op is the
/// whole body, and gives both the output and the next carry.
Operation *getScanCombiner(Operation *scan) {
  Block *body = getOnlyBlock(scan);
  if (!body || body->getOperations().size() != 2 ||
      !isa<ReturnOp>(body->back()) || body->back().getNumOperands() != 2 ||
      !llvm::all_equal(body->back().getOperands()))
    return nullptr;
  return getCombiner(scan->getRegion(0));
}

/// The element of the splat `init`, if it is an identity of `combiner`.
TypedAttr matchIdentity(Value init, Operation *combiner) {
  while (auto broadcast = init.getDefiningOp<BroadcastInDimOp>())
    init = broadcast.getOperand();
  auto constant = init.getDefiningOp<ConstantOp>();
  auto splat =
      constant ? dyn_cast<SplatElementsAttr>(constant.getValue()) : nullptr;
  if (!splat || !splat.getElementType().isIntOrFloat())
    return nullptr;
  auto element = splat.getSplatValue<TypedAttr>();
  bool isZeroSum =
      isa<AddOp>(combiner) && matchPattern(element, m_AnyZeroFloat());
  return isZeroSum || element == getIdentity(combiner) ? element : nullptr;
}

/// Returns whether the scan's results were replaced.
bool replaceByWindow(Operation *scan) {
  ImplicitLocOpBuilder b(scan->getLoc(), scan);
  auto dimension =
      dyn_cast_if_present<IntegerAttr>(getOption(scan, "dimension"));
  if (scan->getNumOperands() != 2 || scan->getNumResults() != 2 ||
      !llvm::equal(scan->getOperandTypes(), scan->getResultTypes()) ||
      !llvm::all_of(scan->getResultTypes(), llvm::IsaPred<RankedTensorType>) ||
      getOption(scan, "is_associative") != b.getBoolAttr(true) || !dimension ||
      dimension.getValue().uge(rankOf(scan->getOperand(0))))
    return false;
  Expr input(b, scan->getOperand(0)), init(b, scan->getOperand(1));
  auto dim = static_cast<int64_t>(dimension.getValue().getZExtValue());
  Operation *combiner = getScanCombiner(scan);
  if (!combiner || input.shape()[dim] == 0 ||
      init.type() != input.type().clone(dropDims(input.shape(), dim)) ||
      combiner->getResult(0).getType() != init.type())
    return false;
  TypedAttr identity = matchIdentity(init, combiner);
  if (!identity)
    return false;

  bool isReverse = getOption(scan, "is_reverse") == b.getBoolAttr(true);
  RankedTensorType scalar = getScalarType(input.element());
  Value start = ConstantOp::create(b, DenseElementsAttr::get(scalar, identity));
  ReduceWindowOp window = createReduceWindow(
      b, input.get(), start, getScanWindow(input.shape(), dim, isReverse));
  buildBody(b, window.getBody(), {scalar, scalar}, [&](ValueRange x) -> Values {
    OperationState combine(b.getLoc(), combiner->getName(), x, scalar);
    return b.OpBuilder::create(combine)->getResults();
  });
  Expr all(b, window.getResult(0));
  int64_t last = isReverse ? 0 : input.shape()[dim] - 1;
  Expr carry = all.slice(dim, last, last + 1).reshape(init.shape());
  scan->replaceAllUsesWith(ValueRange{all, carry});
  return true;
}

} // namespace

LogicalResult resolveScans(ModuleOp module) {
  module.walk([](Operation *op) {
    auto composite = dyn_cast<CompositeOp>(op);
    StringRef name =
        composite ? composite.getName() : op->getName().getStringRef();
    if (name == "chlo.scan" && replaceByWindow(op)) {
      op->erase();
    } else if (composite && op->getNumRegions() > 0) {
      // A composite's regions only repeat what its decomposition does.
      OpBuilder builder(op);
      op->replaceAllUsesWith(CompositeOp::create(
          builder, op->getLoc(), op->getResultTypes(), op->getOperands(),
          composite.getNameAttr(), composite.getCompositeAttributesAttr(),
          composite.getDecompositionAttr(), /*bodiesCount=*/0));
      op->erase();
    }
  });
  return success();
}

} // namespace weir::importer
