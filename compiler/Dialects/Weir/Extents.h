//===- Extents.h - How much of a tensor is in use -------------------------===//
// A tensor whose size varies has a static shape, its *capacity*. Its *extents*
// say how many positions along each dimension are *live* in a call, counting
// from the first. All other elements are *padding*, and may hold any bits.

#pragma once

#include "compiler/Dialects/Weir/Size.h"
#include "compiler/Dialects/Weir/WeirOps.h"

namespace weir {

using Extents = SmallVector<Size, 4>;

/// On a port, and on a dot until `raise-experts`: its true shape. From
/// `trim-to-extents` on, on any op: the part of the results that is needed.
inline constexpr StringLiteral kExtentsAttr = "weir.extents";
/// On a dominant op: for each operand, the part that the op uses. A reduction
/// or a window must read the rest as its initial value, and a contraction as
/// zero. Other ops may skip the rest. Import sets this on reductions, until
/// `count-initial-values-once` knows their initial values and adds masks.
inline constexpr StringLiteral kOperandExtentsAttr = "weir.operand_extents";
/// On a function: a `NamedDimension` for each dimension that it depends on.
inline constexpr StringLiteral kDimensionsAttr = "weir.dimensions";
/// On a function: a dictionary from the text of each constraint to a size that
/// is zero if a call breaks it.
inline constexpr StringLiteral kConstraintsAttr = "weir.constraints";
/// On a function: the dimension whose range costs the most memory.
inline constexpr StringLiteral kCostliestAttr = "weir.costliest";

/// Whether `attribute` is one of those above.
inline bool isAboutExtents(NamedAttribute attribute) {
  return llvm::is_contained({kExtentsAttr, kOperandExtentsAttr, kDimensionsAttr,
                             kConstraintsAttr, kCostliestAttr},
                            attribute.getName().getValue());
}

/// Every element of `shape`.
inline Extents getWhole(ArrayRef<int64_t> shape) {
  return {shape.begin(), shape.end()};
}
inline bool isWhole(ArrayRef<Size> extents, ArrayRef<int64_t> shape) {
  return llvm::equal(extents, shape);
}
/// The smallest shape that holds `extents` in every call.
SmallVector<int64_t> getCapacity(ArrayRef<Size> extents);
Size product(ArrayRef<Size> extents);

ArrayAttr toAttribute(MLIRContext *context, ArrayRef<Size> extents);
/// `attribute` may be null, or leave out the last dimensions, which are whole.
Extents readExtents(Attribute attribute, ArrayRef<int64_t> shape = {});

/// From `kExtentsAttr` and `kOperandExtentsAttr`, or whole without those.
Extents getExtents(Value result);
Extents getOperandExtents(Operation *op, unsigned operand);
void setExtents(Operation *op, ArrayRef<Size> extents);
void setOperandExtents(Operation *op, ArrayRef<Extents> extents);

/// The smallest extents that cover both, and the largest that both cover.
Extents unite(ArrayRef<Size> a, ArrayRef<Size> b);
Extents intersect(ArrayRef<Size> a, ArrayRef<Size> b);

/// The row-major position after the last live element of `shape`.
Size getEnd(ArrayRef<Size> extents, ArrayRef<int64_t> shape);
/// Whether the live elements are just those before `getEnd`.
bool isPrefix(ArrayRef<Size> extents, ArrayRef<int64_t> shape);

/// Extents in the shape `to` that cover `extents` of the shape `from`, after a
/// reshape.
Extents reshapeExtents(ArrayRef<Size> extents, ArrayRef<int64_t> from,
                       ArrayRef<int64_t> to);

/// `x` with the scalar `filler` past `extents`, or without a filler, with any
/// bits. Gives `x` itself if `extents` are whole.
Value mask(ImplicitLocOpBuilder &b, Value x, ArrayRef<Size> extents,
           Value filler = {});

/// A dimension that `--dim` names, and the only values that it may have, if it
/// is not just any in its range.
struct NamedDimension {
  static std::vector<NamedDimension> readAll(Operation *function);
  static void writeAll(Operation *function, ArrayRef<NamedDimension> all);

  Size size;
  SmallVector<int64_t> choices;
};

/// The type of the table of sizes, which a dispatch takes as an operand if it
/// needs any size: each dimension at its slot.
RankedTensorType getSizeTableType(MLIRContext *context, int64_t slots);
bool isSizeTable(Value tensor);

} // namespace weir
