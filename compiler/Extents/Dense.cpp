//===- Dense.cpp - Between a tensor at its capacity and a dense array -----===//

#include "compiler/Extents/Dense.h"

namespace weir::extents {
namespace {

/// The dimensions up to the last that has padding, as they are and merged.
struct Merge {
  Merge(Expr x, ArrayRef<Size> extents) {
    ArrayRef<int64_t> outer = x.shape();
    while (extents.back() == outer.back())
      std::tie(extents, outer) =
          std::pair(extents.drop_back(), outer.drop_back());
    apart = toAttribute(x.builder().getContext(), extents);
    merged = toAttribute(x.builder().getContext(), product(extents));
    shape = joinDims(product(outer), x.shape().drop_front(outer.size()));
  }

  ArrayAttr apart, merged;
  Shape shape;
};

} // namespace

Expr pack(Expr x, ArrayRef<Size> extents) {
  if (isPrefix(extents, x.shape()))
    return {x.builder(), mask(x.builder(), x, extents)};
  Merge merge(x, extents);
  return x
      .make<RegroupOp>(x.type().clone(merge.shape), x.get(), 0, merge.apart,
                       merge.merged)
      .reshape(x.shape());
}

Expr unpack(Expr dense, ArrayRef<Size> extents) {
  if (isPrefix(extents, dense.shape()))
    return dense;
  Merge merge(dense, extents);
  return dense.make<RegroupOp>(dense.type(), dense.reshape(merge.shape).get(),
                               0, merge.merged, merge.apart);
}

} // namespace weir::extents
