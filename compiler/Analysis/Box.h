//===- Box.h - The live part of dimensions that share one loop ------------===//

#pragma once

#include "compiler/Dialects/Fusion/FusionOps.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "compiler/Dialects/Weir/Extents.h"

namespace weir {

/// Dimensions that are collapsed into one, and how much of each is live.
struct Box {
  Box() = default;
  explicit Box(ArrayRef<int64_t> shape)
      : shape(shape), extents(getWhole(shape)) {}
  Box(ArrayRef<int64_t> shape, ArrayRef<Size> extents)
      : shape(shape), extents(extents) {}

  Box pick(ArrayRef<int64_t> dims) const {
    return {weir::pick(shape, dims), weir::pick(extents, dims)};
  }
  Box slice(size_t first, size_t count) const {
    return {ArrayRef(shape).slice(first, count),
            ArrayRef(extents).slice(first, count)};
  }
  Box takeBack(size_t count) const {
    return slice(shape.size() - count, count);
  }
  Box dropBack(size_t count) const { return slice(0, shape.size() - count); }

  int64_t getCapacity() const { return product(shape); }
  /// How many positions are live, and the position after the last of them.
  Size getCount() const { return product(extents); }
  Size getEnd() const { return weir::getEnd(extents, shape); }
  bool isWhole() const { return weir::isWhole(extents, shape); }
  /// Whether no padding lies between the live positions.
  bool isPrefix() const { return weir::isPrefix(extents, shape); }

  bool operator==(const Box &) const = default;

  Shape shape;
  Extents extents;
};

/// The part of an op's result that is needed, and of an operand that is used.
inline Box getBox(Value result) {
  return {shapeOf(result), getExtents(result)};
}
inline Box getOperandBox(Operation *op, unsigned operand) {
  return {shapeOf(op->getOperand(operand)), getOperandExtents(op, operand)};
}

/// The part of `shape` that covers what is needed of each result of `dispatch`
/// with as many elements. Zeros if there is no such result.
Extents getLoopExtents(fusion::DispatchOp dispatch, ArrayRef<int64_t> shape);

/// Whether the kernel of `dispatch` reads the table of sizes.
inline bool hasSizes(fusion::DispatchOp dispatch) {
  return llvm::any_of(dispatch.getInputs(), isSizeTable);
}

} // namespace weir
