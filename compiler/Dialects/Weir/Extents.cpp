//===- Extents.cpp - How much of a tensor is in use -----------------------===//

#include "compiler/Dialects/Weir/Extents.h"

namespace weir {

SmallVector<int64_t> getCapacity(ArrayRef<Size> extents) {
  return llvm::map_to_vector(
      extents, [](Size size) { return std::max<int64_t>(size.getMax(), 0); });
}

Size product(ArrayRef<Size> extents) {
  return llvm::accumulate(extents, Size(1), std::multiplies());
}

ArrayAttr toAttribute(MLIRContext *context, ArrayRef<Size> extents) {
  return ArrayAttr::get(context, llvm::map_to_vector(extents, [&](Size size) {
                          return size.toAttribute(context);
                        }));
}

Extents readExtents(Attribute attribute, ArrayRef<int64_t> shape) {
  Extents extents;
  if (attribute)
    for (Attribute size : cast<ArrayAttr>(attribute))
      extents.emplace_back(size);
  while (extents.size() < shape.size())
    extents.push_back(shape[extents.size()]);
  return extents;
}

Extents getExtents(Value result) {
  Operation *op = result.getDefiningOp();
  return readExtents(op ? op->getDiscardableAttr(kExtentsAttr) : nullptr,
                     shapeOf(result));
}

Extents getOperandExtents(Operation *op, unsigned operand) {
  auto all = op->getAttrOfType<ArrayAttr>(kOperandExtentsAttr);
  return readExtents(all && operand < all.size() ? all[operand] : nullptr,
                     shapeOf(op->getOperand(operand)));
}

void setExtents(Operation *op, ArrayRef<Size> extents) {
  if (isWhole(extents, shapeOf(op->getResult(0))))
    op->removeDiscardableAttr(kExtentsAttr);
  else
    op->setDiscardableAttr(kExtentsAttr,
                           toAttribute(op->getContext(), extents));
}

void setOperandExtents(Operation *op, ArrayRef<Extents> extents) {
  SmallVector<Attribute> all;
  bool areWhole = true;
  for (auto [own, operand] : llvm::zip(extents, op->getOperands())) {
    all.push_back(toAttribute(op->getContext(), own));
    areWhole &= isWhole(own, shapeOf(operand));
  }
  if (areWhole)
    op->removeDiscardableAttr(kOperandExtentsAttr);
  else
    op->setDiscardableAttr(kOperandExtentsAttr,
                           ArrayAttr::get(op->getContext(), all));
}

Extents unite(ArrayRef<Size> a, ArrayRef<Size> b) {
  Extents both;
  for (auto [x, y] : llvm::zip_equal(a, b))
    both.push_back(x == y ? x : max(x, y));
  return both;
}

Extents intersect(ArrayRef<Size> a, ArrayRef<Size> b) {
  Extents both;
  for (auto [x, y] : llvm::zip_equal(a, b))
    both.push_back(x == y ? x : min(x, y));
  return both;
}

Size getEnd(ArrayRef<Size> extents, ArrayRef<int64_t> shape) {
  if (isPrefix(extents, shape))
    return product(extents);
  Size last = 0;
  for (auto [extent, size] : llvm::zip_equal(extents, shape))
    last = last * size + extent - 1;
  return max(last + 1, 0);
}

bool isPrefix(ArrayRef<Size> extents, ArrayRef<int64_t> shape) {
  while (!extents.empty() && extents.consume_front().getMax() <= 1)
    shape = shape.drop_front();
  return isWhole(extents, shape.take_back(extents.size()));
}

Extents reshapeExtents(ArrayRef<Size> extents, ArrayRef<int64_t> from,
                       ArrayRef<int64_t> to) {
  if (isWhole(extents, from) || llvm::is_contained(from, 0))
    return getWhole(to);
  // Runs of dimensions with equal products are mapped on their own.
  Extents result;
  while (!from.empty() && !to.empty()) {
    size_t taken = 1, given = 1;
    int64_t before = from[0], after = to[0];
    while (before != after)
      before < after ? before *= from[taken++] : after *= to[given++];
    Size end = getEnd(extents.take_front(taken), from.take_front(taken));
    for (int64_t size : to.take_front(given)) {
      after /= size;
      // A dimension is whole unless all live elements fit in one run of it.
      bool holdsAll = end.getMax() <= size * after;
      result.push_back(holdsAll && size > 1 ? divideCeil(end, after) : size);
    }
    extents = extents.drop_front(taken);
    from = from.drop_front(taken);
    to = to.drop_front(given);
  }
  result.append(to.size(), 1);
  return result;
}

Value mask(ImplicitLocOpBuilder &b, Value x, ArrayRef<Size> extents,
           Value filler) {
  if (isWhole(extents, shapeOf(x)))
    return x;
  return MaskOp::create(b, x.getType(), x, filler,
                        toAttribute(b.getContext(), extents));
}

std::vector<NamedDimension> NamedDimension::readAll(Operation *function) {
  std::vector<NamedDimension> all;
  if (auto entries = function->getAttrOfType<ArrayAttr>(kDimensionsAttr))
    for (Attribute entry : entries) {
      Extents sizes = readExtents(entry);
      all.push_back({sizes[0], getCapacity(ArrayRef(sizes).drop_front())});
    }
  return all;
}

void NamedDimension::writeAll(Operation *function,
                              ArrayRef<NamedDimension> all) {
  SmallVector<Attribute> entries;
  for (const NamedDimension &dimension : all) {
    Extents sizes = {dimension.size};
    llvm::append_range(sizes, dimension.choices);
    entries.push_back(toAttribute(function->getContext(), sizes));
  }
  function->setAttr(kDimensionsAttr,
                    ArrayAttr::get(function->getContext(), entries));
}

RankedTensorType getSizeTableType(MLIRContext *context, int64_t slots) {
  return RankedTensorType::get({slots}, IntegerType::get(context, 32),
                               StringAttr::get(context, "sizes"));
}

bool isSizeTable(Value tensor) {
  return isa_and_present<StringAttr>(typeOf(tensor).getEncoding());
}

} // namespace weir
