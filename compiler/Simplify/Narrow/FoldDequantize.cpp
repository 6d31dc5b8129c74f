//===- FoldDequantize.cpp - Keep a product next to its narrow weight ------===//
// A product reads a narrow weight in place only through views, dynamic slices,
// gathers and widening conversions. Any other op in between would expand the
// weight in every call, so these rewrites move it out of the way.

#include "compiler/Analysis/Contraction.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Simplify/Narrow/Dequantize.h"
#include "compiler/Simplify/Narrow/Readers.h"
#include "mlir/IR/Matchers.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

bool isMove(Operation *op) {
  return op && (isView(op) || isa<DynamicSliceOp, GatherOp>(op));
}

/// The dequantize that moves and conversions make `value` from, if any. Follows
/// `dim` back to it, or clears `dim` where it is lost.
DequantizeOp findSource(Value value, std::optional<int64_t> &dim) {
  for (Operation *op = value.getDefiningOp();
       isMove(op) || isa_and_present<ConvertOp>(op);
       op = value.getDefiningOp()) {
    dim = dim ? traceDim(op->getOpOperand(0), *dim) : dim;
    value = op->getOperand(0);
  }
  return value.getDefiningOp<DequantizeOp>();
}

DequantizeOp cloneWith(OpBuilder &b, DequantizeOp op, Type type,
                       ValueRange operands) {
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return cast<DequantizeOp>(copy);
}

bool feedsProduct(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<DotGeneralOp>(user) ||
           (isMove(user) && feedsProduct(user->getResult(0)));
  });
}

/// A conversion for a product becomes the dequantize's result type.
Replacement foldConvert(ImplicitLocOpBuilder &b, ConvertOp op) {
  SmallVector<Operation *> moves;
  Value value = op.getOperand();
  for (; isMove(value.getDefiningOp()); value = moves.back()->getOperand(0))
    moves.push_back(value.getDefiningOp());
  auto source = value.getDefiningOp<DequantizeOp>();
  if (!source || !isWideFloat(op) || !feedsProduct(op))
    return {};
  value = cloneWith(b, source, source.getType().clone(elementTypeOf(op)),
                    source.getOperands());
  for (Operation *move : llvm::reverse(moves))
    value = moveAlike(b, move, value);
  return value;
}

/// A barrier would store the weight, and means nothing for a constant.
Replacement dropBarrier(ImplicitLocOpBuilder &, FusionBarrierOp op) {
  Value source = lookThrough<ConvertOp, TransposeOp, ReshapeOp, DynamicSliceOp>(
      op.getSource());
  return source.getDefiningOp<DequantizeOp>() ? op.getSource() : Replacement();
}

/// How many elements along `dim` one element of `operand` stands for.
int64_t getCovered(DequantizeOp op, unsigned operand, uint64_t dim) {
  if (operand > 0)
    return op.getBlocks()[dim];
  return dim == op.getAxis() ? op.getCodesPerWord() : 1;
}

/// The layers of a stack become weights of their own, so that a device keeps
/// only its own layers, and all layers share their kernels.
Replacement foldSlice(ImplicitLocOpBuilder &b, SliceOp op) {
  auto source = op.getOperand().getDefiningOp<DequantizeOp>();
  if (!source || !llvm::all_of(source->getUsers(), llvm::IsaPred<SliceOp>) ||
      source.getWords().getDefiningOp<DynamicSliceOp>() ||
      countElements(op) == 0)
    return {};
  // If some slices stayed, a device would keep both the whole and its parts.
  auto isAligned = [&](Operation *user) {
    auto slice = cast<SliceOp>(user);
    return llvm::all_of(llvm::seq(rankOf(op)), [&](int64_t dim) {
      int64_t start = slice.getStartIndices()[dim];
      int64_t block = source.getBlocks()[dim];
      return slice.getStrides()[dim] == 1 &&
             start % getCovered(source, 0, dim) == 0 &&
             (start % block == 0 || block >= shapeOf(source)[dim]);
    });
  };
  if (!llvm::all_of(source->getUsers(), isAligned))
    return {};
  Values operands;
  for (auto [index, operand] : llvm::enumerate(source.getOperands())) {
    Shape starts, limits;
    for (auto [dim, size] : llvm::enumerate(shapeOf(op))) {
      int64_t covered = getCovered(source, index, dim);
      starts.push_back(op.getStartIndices()[dim] / covered);
      limits.push_back(starts.back() + llvm::divideCeilSigned(size, covered));
    }
    operands.push_back(
        SliceOp::create(b, operand, starts, limits, op.getStrides()));
  }
  return cloneWith(b, source, op.getType(), operands);
}

/// Weights that one product reads side by side are joined at load.
Replacement foldConcatenate(ImplicitLocOpBuilder &b, ConcatenateOp op) {
  auto first = op.getOperand(0).getDefiningOp<DequantizeOp>();
  int64_t dim = op.getDimension();
  auto fits = [&](Value input) {
    auto part = input.getDefiningOp<DequantizeOp>();
    return part && part.getProperties() == first.getProperties() &&
           llvm::equal(llvm::map_range(part.getOperands(), elementTypeOf),
                       llvm::map_range(first.getOperands(), elementTypeOf)) &&
           shapeOf(part)[dim] % getCovered(part, 0, dim) == 0 &&
           shapeOf(part)[dim] % getCovered(part, 1, dim) == 0;
  };
  if (!first || !llvm::all_of(op.getInputs(), fits))
    return {};
  Values operands;
  for (unsigned index : llvm::seq(first.getNumOperands())) {
    Values parts;
    for (Value input : op.getInputs())
      parts.push_back(input.getDefiningOp()->getOperand(index));
    Value joined = ConcatenateOp::create(b, parts, dim);
    auto splats = llvm::map_to_vector(parts, [](Value part) {
      return getSplatElement(lookThrough<BroadcastInDimOp>(part));
    });
    if (splats.front() && llvm::all_equal(splats))
      joined = ConstantOp::create(
          b, DenseElementsAttr::get(typeOf(joined), splats.front()));
    operands.push_back(joined);
  }
  return cloneWith(b, first, op.getType(), operands);
}

/// The vector that says where along `dim` a select puts zeros in the padding of
/// the shard `value`, if that is a narrow weight of finite elements.
Value matchPadding(Value value, int64_t dim) {
  auto select = value.getDefiningOp<SelectOp>();
  if (!select || !matchPattern(select.getOperand(2), m_AnyZeroFloat()) ||
      spmd::getMeshSize(select->getParentOfType<ModuleOp>()) == 1)
    return nullptr;
  auto spread = select.getPred().getDefiningOp<BroadcastInDimOp>();
  if (!spread || spread.getBroadcastDimensions() != ArrayRef(dim) ||
      shapeOf(spread.getOperand())[0] == 1)
    return nullptr;
  std::optional<int64_t> own = dim;
  DequantizeOp source = findSource(select.getOperand(1), own);
  return source && own == source.getAxis() && !source.getCode().isFloat()
             ? spread.getOperand()
             : Value();
}

/// `value`, but with the whole blocks along `dim` where it has a shard within
/// them. Sets `start` to the shard's offset. Gives null for any other value.
Value takeWholeBlocks(ImplicitLocOpBuilder &b, Value value, int64_t dim,
                      Value &start) {
  Operation *op = value.getDefiningOp();
  if (!isMove(op) || isa<ReverseOp>(op))
    return nullptr;
  ArrayRef<int64_t> before = shapeOf(op->getOperand(0));
  Shape shape(shapeOf(value));
  if (op->hasAttr(kWithinBlocksAttr)) {
    start = op->getOperand(1 + dim);
    return before[dim] == shape[dim] ? nullptr : op->getOperand(0);
  }
  std::optional<int64_t> from = traceDim(op->getOpOperand(0), dim);
  if (!from || before[*from] != shape[dim] ||
      (isa<ReshapeOp>(op) &&
       product(before.slice(*from)) != product(ArrayRef(shape).slice(dim))))
    return nullptr;
  Value source = takeWholeBlocks(b, op->getOperand(0), *from, start);
  if (!source)
    return nullptr;
  shape[dim] = shapeOf(source)[*from];
  Value longer = moveAlike(b, op, source);
  longer.setType(typeOf(longer).clone(shape));
  for (StringRef name : {"limit_indices", "slice_sizes"})
    if (auto old = op->getAttrOfType<DenseI64ArrayAttr>(name)) {
      Shape sizes(old.asArrayRef());
      sizes[*from] = shape[dim];
      longer.getDefiningOp()->setAttr(name, b.getDenseI64ArrayAttr(sizes));
    }
  return longer;
}

/// Where a shard along K has padding or cuts a block, zeros in the other
/// operand can do the masking, since decoded integers are finite.
Replacement maskOtherOperand(ImplicitLocOpBuilder &b, DotGeneralOp op) {
  for (unsigned side : {1, 0}) {
    DotOperand own(op, side), other(op, 1 - side);
    // Two narrow operands would hand the masking back and forth.
    if (std::optional<int64_t> dim;
        findSource(other.value, dim) ||
        (other.value.getDefiningOp<SelectOp>() &&
         findSource(other.value.getDefiningOp()->getOperand(1), dim)))
      continue;
    for (auto [k, otherK] : llvm::zip_equal(own.kDims, other.kDims)) {
      Expr x(b, other.value);
      if (Value isLive = matchPadding(own.value, k)) {
        op->setOperand(side, own.value.getDefiningOp()->getOperand(1));
        op->setOperand(
            1 - side,
            select(Expr(b, isLive).broadcast(x.shape(), otherK), x, 0));
        return op;
      }
      Value start, whole = takeWholeBlocks(b, own.value, k, start);
      if (!whole)
        continue;
      Shape none(x.rank()), pads = none, sizes(x.shape());
      pads[otherK] = shapeOf(whole)[k] - sizes[otherK];
      sizes[otherK] = shapeOf(whole)[k];
      Values starts(x.rank(), Expr(0).like({b, start}));
      starts[otherK] = pads[otherK] - Expr(b, start);
      Value padded = PadOp::create(
          b, x, Expr::full(b, getScalarType(x.element()), 0), pads, pads, none);
      op->setOperand(1 - side,
                     DynamicSliceOp::create(b, padded, starts, sizes));
      op->setOperand(side, whole);
      return op;
    }
  }
  return {};
}

} // namespace

void addDequantizeRewrites(Rewrites &rewrites) {
  rewrites.add<ConvertOp>(foldConvert);
  rewrites.add<FusionBarrierOp>(dropBarrier);
  rewrites.add<SliceOp>(foldSlice);
  rewrites.add<ConcatenateOp>(foldConcatenate);
  rewrites.add<DotGeneralOp>(maskOtherOperand);
}

} // namespace weir::simplifier
