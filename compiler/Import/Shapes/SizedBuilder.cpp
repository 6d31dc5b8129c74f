//===- SizedBuilder.cpp - Moving the elements of tensors whose sizes vary -===//

#include "compiler/Import/Shapes/SizedBuilder.h"

namespace weir::importer {
using namespace stablehlo;
namespace {

template <typename Sizes>
Sizes with(Sizes sizes, int64_t dim, typename Sizes::value_type size) {
  sizes[dim] = size;
  return sizes;
}

int64_t getCapacity(Size size) { return std::max<int64_t>(size.getMax(), 0); }

/// The fewest leading dimensions of each shape that have equal products, or
/// else all of them.
std::pair<size_t, size_t> findGroup(ArrayRef<Size> from, ArrayRef<Size> to) {
  for (size_t total = 1; total < from.size() + to.size(); ++total)
    for (size_t taken = 0; taken <= std::min(total, from.size()); ++taken)
      if (size_t given = total - taken;
          given <= to.size() && areEqual(product(from.take_front(taken)),
                                         product(to.take_front(given))))
        return {taken, given};
  return {from.size(), to.size()};
}

} // namespace

void SizedBuilder::require(Size holds, const std::string &text) {
  if (holds == Size(0) && !std::exchange(hasFailed, true))
    mlir::emitError(getLoc())
        << "this needs " << text << ", which no allowed size gives";
  if (!holds.isConstant())
    constraints.set(text, holds.toAttribute(getContext()));
}

void SizedBuilder::requireEqual(Size a, Size b) {
  if (!areEqual(a, b))
    require(isEqual(a, b), a.str() + " == " + b.str());
}

void SizedBuilder::requireAtLeast(Size a, Size b) {
  if ((a - b).getMin() < 0)
    require(1 - isLess(a, b), a.str() + " >= " + b.str());
}

Expr SizedBuilder::fit(Expr x, ArrayRef<int64_t> shape) {
  Shape zeros(shape.size()), extra;
  for (auto [dim, size] : llvm::enumerate(shape)) {
    x = x.slice(dim, 0, std::min(size, x.shape()[dim]));
    extra.push_back(size - x.shape()[dim]);
  }
  if (extra == zeros)
    return x;
  Value zero = Expr::full(*this, getScalarType(x.element()), 0);
  return x.make<PadOp>(x.get(), zero, zeros, extra, zeros);
}

Sized SizedBuilder::conform(const Sized &x, const Extents &extents) {
  for (auto [own, wanted] : llvm::zip_equal(x.extents, extents))
    requireEqual(own, wanted);
  return {fit(x.tensor, weir::getCapacity(extents)), extents};
}

Sized SizedBuilder::conform(const Sized &x, int64_t dim, Size size) {
  return conform(x, with(x.extents, dim, size));
}

Expr SizedBuilder::fill(const Sized &x, ArrayRef<int64_t> dims, Value filler) {
  Extents extents = getWhole(x.tensor.shape());
  for (int64_t dim : dims)
    extents[dim] = x.extents[dim];
  return {*this, mask(*this, x.tensor, extents, filler)};
}

Type SizedBuilder::getPositionType(ArrayRef<int64_t> shape) {
  bool isLarge = llvm::any_of(shape, [](int64_t n) { return n >= 1 << 30; });
  return getIntegerType(isLarge ? 64 : 32);
}

Expr SizedBuilder::toPositions(Expr indices, Type type) {
  unsigned width = indices.type().getElementTypeBitWidth();
  if (width >= 32 && indices.element().isUnsignedInteger())
    indices = min(indices, width == 32 ? UINT32_MAX : 0x1p62);
  else if (width <= 32)
    return indices.convert(type);
  return indices.convert(getI64Type());
}

Expr SizedBuilder::toTensor(const Scalar &scalar, Type type) {
  if (!scalar.size)
    return Expr(*this, scalar.value).convert(type);
  if (scalar.size->isConstant())
    return Expr::full(*this, getScalarType(type), scalar.size->getConstant());
  return {*this, SizeOp::create(*this, getScalarType(type),
                                scalar.size->toAttribute(getContext()))};
}

Expr SizedBuilder::splat(Size size, Expr like) {
  return toTensor(size, like.element()).broadcast(like.shape());
}

Expr SizedBuilder::getPositions(ArrayRef<int64_t> shape, int64_t dim) {
  return Expr::iota(*this, RankedTensorType::get(shape, getPositionType(shape)),
                    dim);
}

Scalar SizedBuilder::clampStart(const Scalar &start, Size last) {
  requireAtLeast(last, 0);
  if (start.size || last == Size(0))
    return min(max(start.size.value_or(0), 0), last);
  Expr value =
      toPositions({*this, start.value}, getPositionType(last.getMax()));
  return min(max(value, 0), splat(last, value));
}

Expr SizedBuilder::shift(Expr x, int64_t dim, const Scalar &start,
                         int64_t length) {
  Shape shape = with(Shape(x.shape()), dim, length);
  Expr by = toTensor(start, getPositionType({x.shape()[dim], length}));
  return x.make<ShiftOp>(x.type().clone(shape), x.get(), by.get(), dim);
}

Sized SizedBuilder::slice(const Sized &x, int64_t dim, const Scalar &start,
                          Size size, Size stride) {
  Size span = dilate(size, stride), room = x.extents[dim] - span;
  if (stride == Size(1) && room == Size(0))
    return conform(x, dim, size);
  if (!stride.isConstant()) {
    Expr at = getPositions(getCapacity(size), 0);
    Expr first = toTensor(start, at.element()).broadcast(at.shape());
    return take(x, dim, first + at * splat(stride, at), size);
  }

  Expr tensor = x.tensor;
  Shape shape(tensor.shape()), starts(x.rank()), strides(x.rank(), 1);
  int64_t length = getCapacity(dilate(getCapacity(size), stride));
  int64_t latest = getCapacity(start.size.value_or(room));
  if (start.size && start.size->isConstant()) {
    starts[dim] = latest;
    // An op whose whole result is needed takes its whole operand.
    if (x.varies(dim) && size.isConstant())
      tensor = mark(x);
    tensor = fit(tensor, with(shape, dim, latest + length));
  } else if (latest + length <= shape[dim]) {
    Type type = getPositionType(shape);
    Values offsets(x.rank(), toTensor(Size(0), type));
    offsets[dim] = toTensor(start, type);
    tensor = tensor.make<DynamicSliceOp>(mark(x).get(), offsets,
                                         with(shape, dim, length));
  } else {
    tensor = shift(mark(x), dim, start, length);
  }
  strides[dim] = stride.getConstant();
  return {tensor.make<SliceOp>(tensor.get(), starts, tensor.shape(), strides),
          with(x.extents, dim, size)};
}

Sized SizedBuilder::pad(const Sized &x, int64_t dim, Value filler, Size low,
                        Size high, Size interior) {
  Size step = interior + 1, span = dilate(x.extents[dim], step);
  Size size = low + span + high;
  requireAtLeast(size, 0);
  requireAtLeast(interior, 0);
  if (low == Size(0) && high == Size(0) && interior == Size(0))
    return x;
  Shape shape = with(Shape(x.tensor.shape()), dim, getCapacity(size));
  Shape zeros(x.rank());
  auto padStatically = [&](Expr tensor, int64_t before, int64_t after) {
    return tensor.make<PadOp>(tensor.get(), filler, with(zeros, dim, before),
                              with(zeros, dim, after),
                              with(zeros, dim, interior.getConstant()));
  };
  Extents extents = with(x.extents, dim, size);
  if (low.isConstant() && interior.isConstant()) {
    Size after = shape[dim] - low - dilate(x.tensor.shape()[dim], step);
    return {padStatically(high.getMax() > 0 ? fill(x, dim, filler) : x.tensor,
                          low.getConstant(), after.getConstant()),
            extents};
  }

  Expr at = getPositions(shape, dim);
  at = at - splat(low, at);
  Expr isElement = (at >= 0) & (at < splat(span, at)), moved = x.tensor;
  if (interior.isConstant()) {
    if (interior != Size(0))
      moved = padStatically(moved, 0, 0);
    moved = shift(mark({moved, with(x.extents, dim, span)}), dim, 0 - low,
                  shape[dim]);
  } else {
    Expr from = getPositions(shape[dim], 0);
    from = (from - splat(low, from)) / splat(step, from);
    moved = take(x, dim, from, size).tensor;
    isElement = isElement & (at / splat(step, at) * splat(step, at) == at);
  }
  return {select(isElement, moved, Expr(*this, filler).broadcast(shape)),
          extents};
}

Sized SizedBuilder::concatenate(const Sized &x, const Sized &y, int64_t dim) {
  Size split = x.extents[dim];
  Extents extents = with(x.extents, dim, split + y.extents[dim]);
  if (y.tensor.shape()[dim] == 0)
    return x;
  Shape shape = weir::getCapacity(extents);
  Expr at = getPositions(shape, dim);
  Expr first = shift(mark(x), dim, Size(0), shape[dim]);
  Expr second = shift(mark(y), dim, 0 - split, shape[dim]);
  return {select(at < splat(split, at), first, second), extents};
}

Sized SizedBuilder::reverse(const Sized &x, int64_t dim) {
  int64_t capacity = x.tensor.shape()[dim];
  if (!x.varies(dim))
    return {x.tensor.reverse(dim), x.extents};
  return {shift(mark(x).reverse(dim), dim, capacity - x.extents[dim], capacity),
          x.extents};
}

Sized SizedBuilder::take(const Sized &x, int64_t dim, Expr indices,
                         Size count) {
  Shape shape(x.tensor.shape());
  RankedTensorType type =
      x.tensor.type().clone(with(shape, dim, indices.shape()[0]));
  if (shape[dim] == 0)
    return {Expr::full(*this, type, 0), with(x.extents, dim, count)};
  auto dims = GatherDimensionNumbersAttr::get(
      getContext(), getOtherDims(x.rank(), dim), dim, {}, {}, dim, 1);
  return {indices.make<GatherOp>(type, mark(x).get(), indices.get(), dims,
                                 with(shape, dim, 1), false),
          with(x.extents, dim, count)};
}

Sized SizedBuilder::reshape(const Sized &x, const Extents &extents) {
  Shape shape = weir::getCapacity(extents);
  Expr tensor = x.tensor;
  if (llvm::is_contained(shape, 0) || llvm::is_contained(tensor.shape(), 0)) {
    requireEqual(product(x.extents), product(extents));
    return {Expr::full(*this, tensor.type().clone(shape), 0), extents};
  }
  // A group whose live elements come first, before and after, needs no moving.
  ArrayRef<Size> restFrom = x.extents, restTo = extents;
  for (int64_t dim = 0; !restFrom.empty() || !restTo.empty();) {
    auto [taken, given] = findGroup(restFrom, restTo);
    ArrayRef<Size> from = restFrom.take_front(taken),
                   to = restTo.take_front(given);
    requireEqual(product(from), product(to));
    ArrayRef<int64_t> all = tensor.shape(), before = all.slice(dim, taken);
    Shape after = weir::getCapacity(to);
    Shape next =
        joinDims(joinDims(all.take_front(dim), after), all.slice(dim + taken));
    if (product(before) == product(after) && isPrefix(from, before) &&
        isPrefix(to, after)) {
      dim += static_cast<int64_t>(taken);
    } else {
      tensor = tensor.make<RegroupOp>(tensor.type().clone(next), tensor.get(),
                                      dim, toAttribute(getContext(), from),
                                      toAttribute(getContext(), to));
      dim += static_cast<int64_t>(given);
    }
    restFrom = restFrom.drop_front(taken);
    restTo = restTo.drop_front(given);
  }
  return {tensor.reshape(shape), extents};
}

} // namespace weir::importer
