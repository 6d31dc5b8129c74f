//===- ResolveShapes.cpp - Write out the shapes that ops leave implicit ---===//
// Some ops broadcast as NumPy does, take sizes as operands, or are deprecated
// short forms. With static shapes, such an op is another name for a core op.
// Expects: a valid module. Ensures: no such op is left, unless it needs the
// value of an operand that is not constant. The new ops are not verified;
// verifying them checks the originals.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::importer {
using namespace stablehlo;
namespace {

/// The integers in `value`, if it is a constant.
std::optional<Shape> getIntegers(Value value) {
  DenseIntElementsAttr constant;
  if (!matchPattern(value, m_Constant(&constant)) ||
      constant.size() > 2 * kMaxRank)
    return std::nullopt;
  bool isUnsigned = constant.getElementType().isUnsignedInteger();
  return llvm::map_to_vector(constant, [&](const APInt &n) {
    return isUnsigned ? static_cast<int64_t>(n.getZExtValue())
                      : n.getSExtValue();
  });
}

/// Each `resolve` method gives the value that replaces the op's result, or
/// null.
class Resolver : public ImplicitLocOpBuilder {
public:
  explicit Resolver(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op), op(op) {}

  Value resolve(BroadcastOp old) {
    int64_t added = std::ssize(old.getBroadcastSizes());
    auto dims = llvm::seq(added, added + rankOf(old.getOperand()));
    return broadcast(old.getOperand(), llvm::to_vector(dims));
  }

  Value resolve(DotOp old) {
    auto dims = DotDimensionNumbersAttr::get(getContext(), {}, {},
                                             rankOf(old.getLhs()) - 1, {0});
    return inheritRounding(old, DotGeneralOp::create(*this, old.getType(),
                                                     old.getLhs(), old.getRhs(),
                                                     dims));
  }

  Value resolve(DynamicBroadcastInDimOp old) {
    return broadcast(old.getOperand(), old.getBroadcastDimensions());
  }

  Value resolve(DynamicIotaOp old) {
    return IotaOp::create(*this, old.getType(), old.getIotaDimension());
  }

  Value resolve(DynamicReshapeOp old) {
    return ReshapeOp::create(*this, old.getType(), old.getOperand());
  }

  Value resolve(DynamicPadOp old) {
    auto low = getIntegers(old.getEdgePaddingLow());
    auto high = getIntegers(old.getEdgePaddingHigh());
    auto interior = getIntegers(old.getInteriorPadding());
    if (!low || !high || !interior)
      return nullptr;
    return PadOp::create(*this, old.getType(), old.getOperand(),
                         old.getPaddingValue(), *low, *high, *interior);
  }

  Value resolve(DynamicGatherOp old) {
    GatherDimensionNumbersAttr dims = old.getDimensionNumbers();
    Shape dropped =
        joinDims(dims.getCollapsedSliceDims(), dims.getOperandBatchingDims());
    ArrayRef<int64_t> offsets = dims.getOffsetDims(), shape = shapeOf(old);
    Shape sizes(rankOf(old.getOperand()), 1);
    for (auto [d, size] : llvm::enumerate(sizes)) {
      if (llvm::is_contained(dropped, static_cast<int64_t>(d)) ||
          offsets.empty())
        continue;
      if (size_t offset = offsets.consume_front(); offset < shape.size())
        size = shape[offset];
    }
    return GatherOp::create(*this, old.getType(), old.getOperand(),
                            old.getStartIndices(), dims, sizes);
  }

  Value resolve(DynamicConvOp old) {
    std::optional<Shape> padding = getIntegers(old.getPadding());
    if (!padding)
      return nullptr;
    NamedAttrList attributes = old->getAttrDictionary();
    RankedTensorType type = old.getPadding().getType().clone(getI64Type());
    attributes.set("padding", DenseIntElementsAttr::get(type, *padding));
    return make(ConvolutionOp::getOperationName(), {old.getLhs(), old.getRhs()},
                attributes);
  }

  Value resolve(RealDynamicSliceOp old) {
    auto starts = getIntegers(old.getStartIndices());
    auto limits = getIntegers(old.getLimitIndices());
    auto strides = getIntegers(old.getStrides());
    if (starts && limits && strides)
      return SliceOp::create(*this, old.getType(), old.getOperand(), *starts,
                             *limits, *strides);
    RankedTensorType vector = old.getStartIndices().getType();
    if (strides != Shape(vector.getNumElements(), 1))
      return nullptr;
    SmallVector<Value> scalars;
    for (int64_t d : llvm::seq(vector.getNumElements()))
      scalars.push_back(
          Expr(*this, old.getStartIndices()).slice(0, d, d + 1).reshape({}));
    return DynamicSliceOp::create(*this, old.getType(), old.getOperand(),
                                  scalars, shapeOf(old));
  }

  Value resolve(chlo::ConstantOp old) {
    return ConstantOp::create(*this, old.getValue());
  }

  Value resolve(chlo::ConstantLikeOp old) {
    RankedTensorType scalar = getScalarType(old.getValue().getType());
    if (scalar.getElementType() != elementTypeOf(old))
      return nullptr;
    auto value = DenseElementsAttr::get(scalar, old.getValue());
    return broadcast(ConstantOp::create(*this, value), {});
  }

  /// `chlo.broadcast_NAME` is `NAME` on operands of the result's shape.
  Value resolveBroadcasting() {
    SmallVector<Value> operands;
    auto given = op->getAttrOfType<DenseI64ArrayAttr>("broadcast_dimensions");
    int64_t rank = rankOf(op->getResult(0));
    for (Value operand : op->getOperands()) {
      int64_t added = std::max<int64_t>(rank - rankOf(operand), 0);
      operands.push_back(
          broadcast(operand, given && added > 0
                                 ? Shape(given.asArrayRef())
                                 : llvm::to_vector(llvm::seq(added, rank))));
    }
    StringRef name = op->getName().stripDialect().split('_').second;
    bool isStablehlo = RegisteredOperationName::lookup(
                           ("stablehlo." + name).str(), getContext())
                           .has_value();
    NamedAttrList attributes;
    if (isa<chlo::BroadcastCompareOp>(op)) {
      copyEnum<ComparisonDirectionAttr, ComparisonDirection>(
          "comparison_direction", attributes);
      copyEnum<ComparisonTypeAttr, ComparisonType>("compare_type", attributes);
    }
    return make((isStablehlo ? "stablehlo." : "chlo.") + name, operands,
                attributes);
  }

private:
  Value make(const Twine &name, ValueRange operands,
             ArrayRef<NamedAttribute> attributes) {
    return OpBuilder::create(getLoc(), getStringAttr(name), operands,
                             op->getResultTypes(), attributes)
        ->getResult(0);
  }

  Value broadcast(Value operand, ArrayRef<int64_t> dims) {
    Type type = typeOf(operand).clone(shapeOf(op->getResult(0)));
    return BroadcastInDimOp::create(*this, type, operand, dims);
  }

  /// Copies the enum attribute `name`. CHLO's enums are kept as opaque text,
  /// whose last word is a case of the same enum in StableHLO.
  template <typename EnumAttr, typename Enum>
  void copyEnum(StringRef name, NamedAttrList &attributes) {
    auto opaque = op->getAttrOfType<OpaqueAttr>(name);
    StringRef text = opaque ? opaque.getAttrData().rsplit(' ').second : "";
    if (std::optional<Enum> found = symbolizeEnum<Enum>(text))
      attributes.set(name, EnumAttr::get(getContext(), *found));
  }

  Operation *op;
};

Value resolve(Operation *op) {
  Resolver resolver(op);
  if (op->isRegistered() &&
      op->getName().getStringRef().starts_with("chlo.broadcast_"))
    return resolver.resolveBroadcasting();
  return TypeSwitch<Operation *, Value>(op)
      .Case<BroadcastOp, DotOp, DynamicBroadcastInDimOp, DynamicConvOp,
            DynamicGatherOp, DynamicIotaOp, DynamicPadOp, DynamicReshapeOp,
            RealDynamicSliceOp, chlo::ConstantOp, chlo::ConstantLikeOp>(
          [&](auto old) { return resolver.resolve(old); })
      .Default(Value());
}

} // namespace

LogicalResult resolveShapes(ModuleOp module) {
  module.walk([](Operation *op) {
    if (Value value = resolve(op)) {
      op->getResult(0).replaceAllUsesWith(value);
      op->erase();
    }
  });
  return success();
}

} // namespace weir::importer
