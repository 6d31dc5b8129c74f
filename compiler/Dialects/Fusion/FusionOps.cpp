//===- FusionOps.cpp - Dispatches, views and values made at load ----------===//

#include "compiler/Dialects/Fusion/FusionOps.h"

#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Weir/Attention.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "compiler/Dialects/Fusion/FusionDialect.cpp.inc"
#include "compiler/Dialects/Fusion/FusionEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Fusion/FusionAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Fusion/FusionOps.cpp.inc"

namespace weir::fusion {

void FusionDialect::initialize() {
  addAttributes<LayoutAttr>();
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Fusion/FusionOps.cpp.inc"
      >();
}

SmallVector<int64_t> LayoutAttr::getCounts(ArrayRef<int64_t> shape) const {
  SmallVector<int64_t> counts(shape);
  counts[getDim()] = llvm::divideCeilSigned(shape[getDim()], getBlock());
  if (getWindow() != 0)
    counts[getOrder()[1]] = counts[getOrder()[2]] = getWindow();
  return counts;
}

int64_t getSizeBytes(Type tensorType) {
  auto type = cast<RankedTensorType>(tensorType);
  SmallVector<int64_t> shape(type.getShape());
  if (auto layout = dyn_cast_or_null<LayoutAttr>(type.getEncoding())) {
    shape = layout.getCounts(shape);
    shape.push_back(layout.getBlock());
    // Five of the nine taps of each filter follow the transformed ones.
    if (int64_t window = layout.getWindow()) {
      shape[layout.getOrder()[1]] = window * window + 5;
      shape[layout.getOrder()[2]] = 1;
    }
  }
  return ShapedType::getNumElements(shape) *
         getElementBytes(type.getElementType());
}

Kind getKind(Operation *op) {
  using namespace stablehlo;
  return TypeSwitch<Operation *, Kind>(op)
      .Case([](ReduceOp op) {
        return getRowSize(op) != 0 ? Kind::Rows : Kind::Columns;
      })
      .Case([](ReduceWindowOp) { return Kind::Window; })
      .Case<DotGeneralOp, ConvolutionOp>([](auto) { return Kind::Contraction; })
      .Case([](AttentionOp) { return Kind::Attention; })
      .Case([](SortOp) { return Kind::Sort; })
      .Case([](chlo::TopKOp) { return Kind::TopK; })
      .Case([](ScatterOp) { return Kind::Scatter; })
      .Case([](DynamicUpdateSliceOp) { return Kind::Update; })
      .Default(op->getName().getDialectNamespace() == "codegen" ? Kind::Phase
                                                                : Kind::Loop);
}

void DispatchOp::build(OpBuilder &builder, OperationState &state, Kind kind,
                       TypeRange results, ValueRange inputs) {
  build(builder, state, results, kind, inputs, {}, {}, nullptr);
  Block &body = state.regions.front()->emplaceBlock();
  for (Value input : inputs)
    body.addArgument(typeOf(input).dropEncoding(), state.location);
}

Operation *DispatchOp::getDominantOp() {
  for (Operation &op : getBody().front())
    if (fusion::getKind(&op) != Kind::Loop)
      return &op;
  return nullptr;
}

/// Rule D3.
static bool hasOpsOfKind(Block &body, Kind kind) {
  SmallVector<Kind> found;
  for (Operation &op : body)
    if (Kind own = getKind(&op); own != Kind::Loop)
      found.push_back(own);
  size_t rows = llvm::count(found, Kind::Rows);
  if (kind == Kind::Loop || kind == Kind::Repack)
    return found.empty() ||
           (kind == Kind::Repack && found == ArrayRef(Kind::Columns));
  if (kind == Kind::Rows)
    return rows != 0 && rows == found.size();
  return found == ArrayRef(kind);
}

LogicalResult DispatchOp::verifyRegions() {
  auto sameShapes = [](ValueRange left, ValueRange right) {
    return llvm::equal(llvm::map_range(left, shapeOf),
                       llvm::map_range(right, shapeOf));
  };
  Block &body = getBody().front();
  if (!sameShapes(body.getArguments(), getInputs()) ||
      !sameShapes(body.getTerminator()->getOperands(), getResults()))
    return emitOpError("D1: the body's shapes differ from the op's");

  auto fits = [&](uint64_t result, uint64_t operand) {
    return result < getNumResults() && operand < getNumOperands() &&
           getSizeBytes(getResult(result).getType()) ==
               getSizeBytes(getOperand(operand).getType());
  };
  ArrayRef<int64_t> tied = getTied(), reusable = getReusable();
  // Only some of a merged launch's results may be updates in place.
  bool valid = (tied.empty() || tied.size() == getNumResults() ||
                getKind() == Kind::Phase) &&
               reusable.size() % 2 == 0;
  for (size_t i = 0; valid && i < tied.size(); ++i)
    valid = fits(i, tied[i]);
  for (size_t i = 0; valid && i < reusable.size(); i += 2)
    valid = fits(reusable[i], reusable[i + 1]);
  if (!valid)
    return emitOpError("D2: a result shares an operand of another size");

  if (!hasOpsOfKind(body, getKind()))
    return emitOpError("D3: the body's dominant ops are not those of kind '")
           << stringifyKind(getKind()) << "'";
  for (Value result : getResults())
    if (!typeOf(result).getEncoding() == (getKind() == Kind::Repack))
      return emitOpError("D4: a repack, and only a repack, gives a layout");
  return success();
}

LogicalResult ViewOp::verify() {
  uint64_t available = getSizeBytes(getSource().getType());
  uint64_t size = getSizeBytes(getType());
  if (getOffset() > available || size > available - getOffset())
    return emitOpError("V1: ") << size << " bytes at " << getOffset()
                               << " do not fit in " << available;
  return success();
}

} // namespace weir::fusion
