//===- Dequantize.cpp - Narrow weights ------------------------------------===//

#include "compiler/Dialects/Weir/Dequantize.h"

#include "mlir/IR/Builders.h"

#define GET_OP_CLASSES
#include "compiler/Dialects/Weir/Dequantize.cpp.inc"

namespace weir {

LogicalResult DequantizeOp::verify() {
  if (!(getCode().isUnsignedInteger() || getCode().isFloat()) ||
      !llvm::is_contained({2, 4, 8}, getBits()))
    return emitOpError("Q1: codes cannot be of type ") << getCode();
  ArrayRef<int64_t> shape = shapeOf(*this);
  if (getAxis() >= shape.size() || getBlocks().size() != shape.size() ||
      *llvm::min_element(getBlocks()) <= 0)
    return emitOpError("Q2: the axis or the blocks do not fit ") << getType();

  SmallVector<int64_t> words(shape), blocks;
  words[getAxis()] =
      llvm::divideCeilSigned(shape[getAxis()], getCodesPerWord());
  if (shapeOf(getWords()) != ArrayRef(words))
    return emitOpError("Q3: expected words of the shape [") << words << "]";
  for (auto [size, block] : llvm::zip_equal(shape, getBlocks()))
    blocks.push_back(llvm::divideCeilSigned(size, block));
  for (Value operand : getOperands().drop_front())
    if (shapeOf(operand) != ArrayRef(blocks))
      return emitOpError(
                 "Q4: expected scales, zeros and offsets of the shape [")
             << blocks << "]";
  return success();
}

} // namespace weir
