//===- Complex.cpp - Moving, comparing and contracting complex tensors ----===//

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Simplify/Rewrites.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace weir::simplifier {
using namespace stablehlo;

static bool isComplex(Value value) {
  return isa<ComplexType>(elementTypeOf(value));
}

/// A copy of `op` with a real result, on other operands.
static Expr copyOn(ImplicitLocOpBuilder &b, Operation *op,
                   ValueRange operands) {
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(getPartType(typeOf(op->getResult(0))));
  return {b, copy->getResult(0)};
}

/// For an op that treats the real and the imaginary parts alike.
static Replacement applyToEachPart(ImplicitLocOpBuilder &b, Operation *op) {
  if (!isComplex(op->getResult(0)))
    return {};
  SmallVector<Value> reals, imags;
  for (Value operand : op->getOperands()) {
    reals.push_back(real({b, operand}));
    imags.push_back(isComplex(operand) ? imag({b, operand}).get() : operand);
  }
  return complex(copyOn(b, op, reals), copyOn(b, op, imags));
}

/// For an op that is linear in each of its two operands.
static Replacement expandProduct(ImplicitLocOpBuilder &b, Operation *op) {
  if (!isComplex(op->getResult(0)))
    return {};
  Expr x(b, op->getOperand(0)), y(b, op->getOperand(1));
  Expr xr = real(x), xi = imag(x), yr = real(y), yi = imag(y);
  auto times = [&](Expr lhs, Expr rhs) { return copyOn(b, op, {lhs, rhs}); };
  return complex(times(xr, yr) - times(xi, yi), times(xr, yi) + times(xi, yr));
}

static Replacement splitConstant(ImplicitLocOpBuilder &b, ConstantOp op) {
  if (!isComplex(op))
    return {};
  auto make = [&](ElementsAttr value) {
    return Expr(b, ConstantOp::create(b, value));
  };
  RankedTensorType pairs = getPairsType(op.getType());
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(op.getValue()))
    return fromPairs(
        make(DenseResourceElementsAttr::get(pairs, resource.getRawHandle())));
  auto dense = cast<DenseElementsAttr>(op.getValue());
  if (!dense.isSplat())
    return fromPairs(
        make(DenseElementsAttr::getFromRawBuffer(pairs, dense.getRawData())));
  auto splat = dense.getSplatValue<std::complex<APFloat>>();
  RankedTensorType part = getPartType(op.getType());
  return complex(make(DenseElementsAttr::get(part, splat.real())),
                 make(DenseElementsAttr::get(part, splat.imag())));
}

static Replacement splitIota(ImplicitLocOpBuilder &b, IotaOp op) {
  if (!isComplex(op))
    return {};
  return complex(copyOn(b, op, {}), 0);
}

/// A conversion to a real type ignores the imaginary part.
static Replacement splitConvert(ImplicitLocOpBuilder &b, ConvertOp op) {
  Expr x(b, op.getOperand());
  Type part = getPartType(op.getType()).getElementType();
  if (isComplex(op))
    return complex(real(x).convert(part), imag(x).convert(part));
  return x.isComplex() ? real(x).convert(part) : Replacement();
}

/// Complex numbers are ordered by real part, and then by imaginary part.
static Replacement splitCompare(ImplicitLocOpBuilder &b, CompareOp op) {
  Expr x(b, op.getLhs()), y(b, op.getRhs());
  if (!x.isComplex())
    return {};
  ComparisonDirection direction = op.getComparisonDirection();
  return select(real(x) == real(y), compare(imag(x), direction, imag(y)),
                compare(real(x), direction, real(y)));
}

void addComplexRewrites(Rewrites &rewrites) {
  rewrites
      .add<AddOp, SubtractOp, NegOp, SelectOp, BroadcastInDimOp, ReshapeOp,
           TransposeOp, SliceOp, ReverseOp, PadOp, ConcatenateOp,
           DynamicSliceOp, DynamicUpdateSliceOp, GatherOp, TransferOp,
           BarrierOp, FusionBarrierOp, MaskOp, ShiftOp, RegroupOp,
           spmd::ConstrainOp, spmd::EnterOp, spmd::LeaveOp, spmd::CollectiveOp>(
          applyToEachPart);
  rewrites.add<MulOp, DotGeneralOp, ConvolutionOp>(expandProduct);
  rewrites.add<ConstantOp>(splitConstant);
  rewrites.add<IotaOp>(splitIota);
  rewrites.add<ConvertOp>(splitConvert);
  rewrites.add<CompareOp>(splitCompare);
  rewrites.addComplex<MaxOp>(
      +[](Expr x, Expr y) { return select(x >= y, x, y); });
  rewrites.addComplex<MinOp>(
      +[](Expr x, Expr y) { return select(x <= y, x, y); });
  rewrites.addComplex<chlo::ConjOp>(conj);
  rewrites.addReal<chlo::ConjOp>(conj);
  rewrites.addReal<RealOp>(real);
  rewrites.addReal<ImagOp>(imag);
}

} // namespace weir::simplifier
