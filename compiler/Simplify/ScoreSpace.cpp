//===- ScoreSpace.cpp - The elements that one score of attention needs ----===//

#include "compiler/Simplify/ScoreSpace.h"

#include "compiler/Analysis/Contraction.h"
#include "compiler/Analysis/Values.h"

namespace weir::simplifier {
using namespace stablehlo;

Element Element::getOperand(unsigned number) const {
  Operation *op = value.getDefiningOp();
  return {op->getOperand(number),
          isView(op) ? getOperandPoint(op, point) : point};
}

std::optional<Element> Element::getView() const {
  Operation *user = value.hasOneUse() ? *value.user_begin() : nullptr;
  if (auto transpose = dyn_cast_or_null<TransposeOp>(user))
    return Element{transpose, pick(point, transpose.getPermutation())};
  if (auto reshape = dyn_cast_or_null<ReshapeOp>(user))
    return Element{reshape,
                   reshapePoint(point, shapeOf(value), shapeOf(reshape))};
  return std::nullopt;
}

bool rearranges(Operation *op) {
  return isa_and_present<ReshapeOp, TransposeOp, BroadcastInDimOp>(op);
}

bool isWideFloat(Value value) {
  Type type = elementTypeOf(value);
  return type.isF32() || type.isF16() || type.isBF16();
}

std::optional<double> getSplatNumber(Value value) {
  TypedAttr element = getSplatElement(
      lookThrough<BroadcastInDimOp, ReshapeOp, ConvertOp>(value));
  if (auto integer = dyn_cast_or_null<IntegerAttr>(element))
    return integer.getValue().roundToDouble(
        integer.getType().isSignlessInteger() &&
        !integer.getType().isInteger(1));
  if (auto real = dyn_cast_or_null<FloatAttr>(element))
    return real.getValueAsDouble();
  return std::nullopt;
}

bool ScoreSpace::matchKeyCount(Value tensor, ArrayRef<Size> extents,
                               ArrayRef<int64_t> dims) {
  Box box = Box(shapeOf(tensor), extents).pick(dims);
  liveKeys = liveKeys.value_or(box.getCount());
  return box.getCapacity() == sizes[getKey()] && box.isPrefix() &&
         *liveKeys == box.getCount();
}

void ScoreSpace::findFinerSizes(const Point &point) {
  for (const Index &index : point)
    for (const Atom *atom : llvm::make_first_range(index.getTerms()))
      for (int64_t i = 0; i < getKey() && finerSizes.empty(); ++i) {
        int64_t stride = atom->dividend.getStride(variables[i]).value_or(0);
        if (stride <= 0 || atom->divisor % stride != 0)
          continue;
        int64_t inner = atom->divisor / stride;
        if (inner == 1 || inner == sizes[i] || sizes[i] % inner != 0)
          continue;
        finerSizes = sizes;
        finerSizes[i] = inner;
        finerSizes.insert(finerSizes.begin() + i, sizes[i] / inner);
      }
}

bool ScoreSpace::dependsOn(const Element &element, int64_t variable,
                           int64_t depth) {
  findFinerSizes(element.point);
  auto moves = [&](const Index &index) {
    return index.getStride(variables[variable]) != 0;
  };
  Operation *op = element.value.getDefiningOp();
  if (llvm::none_of(element.point, moves) || getSplatElement(element.value))
    return false;
  if (auto iota = element.getOp<IotaOp>())
    return moves(element.point[iota.getIotaDimension()]);
  if (!op || depth == 0 || !(isView(op) || isElementwise(op)))
    return true;
  return llvm::any_of(llvm::seq(op->getNumOperands()), [&](unsigned number) {
    return dependsOn(element.getOperand(number), variable, depth - 1);
  });
}

std::optional<Shape> ScoreSpace::getOrder(const Element &element) {
  Index offset = linearize(element.point, shapeOf(element.value));
  findFinerSizes({offset});
  auto getStride = [&](int64_t i) {
    return offset.getStride(variables[i]).value_or(0);
  };
  Shape order = llvm::filter_to_vector(llvm::seq(std::ssize(sizes)), getStride);
  std::ranges::sort(order, std::greater(), getStride);
  if (offset != linearize(pick(variables, order), pick(sizes, order)) ||
      product(pick(sizes, order)) != countElements(element.value))
    return std::nullopt;
  return order;
}

Expr ScoreSpace::arrange(ImplicitLocOpBuilder &b, Element element,
                         ArrayRef<int64_t> dims) {
  while (rearranges(element.value.getDefiningOp()) &&
         getOrder(element.getOperand(0)))
    element = element.getOperand(0);
  Shape order = *getOrder(element), permutation, shape;
  Expr x = Expr(b, element.value).reshape(pick(sizes, order));
  for (auto [dim, variable] : llvm::enumerate(order))
    if (!dependsOn(element, variable))
      x = x.slice(dim, 0, 1);
  for (int64_t variable : dims) {
    int64_t dim = llvm::find(order, variable) - order.begin();
    shape.push_back(dim < x.rank() ? x.shape()[dim] : 1);
    if (dim < x.rank())
      permutation.push_back(dim);
  }
  permutation.append(getOtherDims(x.rank(), permutation));
  return x.make<TransposeOp>(x.get(), permutation).reshape(shape);
}

void ScoreSpace::replace(const Element &element, Expr x,
                         ArrayRef<int64_t> dims) {
  Shape order = *getOrder(element), permutation;
  for (int64_t variable : order)
    permutation.push_back(llvm::find(dims, variable) - dims.begin());
  permutation.append(getOtherDims(x.rank(), permutation));
  Value(element.value)
      .replaceAllUsesWith(x.make<TransposeOp>(x.get(), permutation)
                              .reshape(shapeOf(element.value))
                              .convert(elementTypeOf(element.value)));
}

} // namespace weir::simplifier
