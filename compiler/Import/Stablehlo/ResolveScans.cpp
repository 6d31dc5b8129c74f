//===- ResolveScans.cpp - Running sums as windows -------------------------===//
// For a GPU, JAX writes `cumsum` as a `chlo.scan`, whose decomposition loops
// once for each element. Elsewhere it writes a window as long as the dimension,
// which later passes compute in levels.
// Expects: a valid module. Ensures: no composite has a region, and a scan that
// applies one associative op to one input, from its identity, is such a window.
// The new ops must be verified.

#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Import/Steps.h"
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

/// The op that combines an input with the carry, if that is all that the body
/// does, and if it gives both the output and the next carry.
Operation *getScanCombiner(Operation *scan) {
  if (scan->getNumRegions() != 1 || !scan->getRegion(0).hasOneBlock())
    return nullptr;
  Block &body = scan->getRegion(0).front();
  if (body.getOperations().size() != 2 || !isa<ReturnOp>(body.back()) ||
      body.back().getNumOperands() != 2 ||
      !llvm::all_equal(body.back().getOperands()))
    return nullptr;
  return getCombiner(scan->getRegion(0));
}

/// The one element of `init`, if it may be combined in any number of times.
TypedAttr getNeutralElement(Value init, Operation *combiner) {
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

Expr createWindow(Expr input, TypedAttr init, OperationName combiner,
                  int64_t dim, bool isReverse) {
  ImplicitLocOpBuilder &b = input.builder();
  Shape ones(input.rank(), 1), sizes = ones, padding(2 * input.rank());
  sizes[dim] = input.shape()[dim];
  padding[2 * dim + isReverse] = sizes[dim] - 1;
  RankedTensorType scalar = getScalarType(input.element());
  Value start = ConstantOp::create(b, DenseElementsAttr::get(scalar, init));
  DenseI64ArrayAttr steps = b.getDenseI64ArrayAttr(ones);
  auto window = ReduceWindowOp::create(
      b, input.type(), input.get(), start, b.getDenseI64ArrayAttr(sizes), steps,
      steps, steps,
      DenseIntElementsAttr::get(
          RankedTensorType::get({input.rank(), 2}, b.getI64Type()), padding));

  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&window.getBody(), {}, {scalar, scalar},
                              {b.getLoc(), b.getLoc()});
  OperationState combine(b.getLoc(), combiner, body->getArguments(), scalar);
  ReturnOp::create(b, b.OpBuilder::create(combine)->getResults());
  return {b, window.getResult(0)};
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
  TypedAttr neutral = getNeutralElement(init, combiner);
  if (!neutral)
    return false;

  bool isReverse = getOption(scan, "is_reverse") == b.getBoolAttr(true);
  Expr all = createWindow(input, neutral, combiner->getName(), dim, isReverse);
  int64_t last = isReverse ? 0 : input.shape()[dim] - 1;
  Expr carry = all.slice(dim, last, last + 1).reshape(init.shape());
  scan->replaceAllUsesWith(ValueRange{all, carry});
  return true;
}

} // namespace

void resolveScans(ModuleOp module) {
  module.walk([](Operation *op) {
    auto composite = dyn_cast<CompositeOp>(op);
    StringRef name =
        composite ? composite.getName() : op->getName().getStringRef();
    if (name == "chlo.scan" && replaceByWindow(op)) {
      op->erase();
    } else if (composite && op->getNumRegions() > 0) {
      // The decomposition does all that the regions say.
      OpBuilder builder(op);
      op->replaceAllUsesWith(CompositeOp::create(
          builder, op->getLoc(), op->getResultTypes(), op->getOperands(),
          composite.getNameAttr(), composite.getCompositeAttributesAttr(),
          composite.getDecompositionAttr(), /*bodiesCount=*/0));
      op->erase();
    }
  });
}

} // namespace weir::importer
