//===- Attention.cpp - Two products and the softmax between them ----------===//

#include "compiler/Dialects/Weir/Attention.h"

#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "mlir/IR/Builders.h"

#define GET_OP_CLASSES
#include "compiler/Dialects/Weir/Attention.cpp.inc"

namespace weir {

LogicalResult AttentionOp::verifyRegions() {
  ArrayRef<int64_t> query = shapeOf(getQuery()), key = shapeOf(getKey()),
                    value = shapeOf(getValue());
  auto fitsScores = [&](Value input) {
    return llvm::equal(
        shapeOf(input), joinDims(query.drop_back(), getKeyCount()),
        [](int64_t own, int64_t size) { return own == 1 || own == size; });
  };
  if (key.size() < 2 || value.size() != key.size() ||
      query.size() + 1 < key.size() || query.back() != key.back() ||
      key.drop_back() != value.drop_back() ||
      key.drop_back(2) != query.take_front(key.size() - 2) ||
      !llvm::all_of(getOperands().drop_front(kBound), fitsScores))
    return emitOpError("A1: the operands' shapes do not fit each other");

  if (!std::ranges::is_permutation(getOrder(),
                                   getOtherDims(std::ssize(query) - 1, {})))
    return emitOpError("A2: the order is no permutation of batches and rows");
  Shape shape =
      joinDims(pick(query, getOrder()), value.back() + (getParts() ? 2 : 0));
  if (getParts())
    shape.insert(shape.begin(), static_cast<int64_t>(*getParts()));
  if (shapeOf(*this) != ArrayRef(shape))
    return emitOpError("A2: expected a result of the shape [") << shape << "]";

  auto isScalarOf = [](Value argument, Value input) {
    return argument.getType() == getScalarType(elementTypeOf(input));
  };
  if (getBody().getNumArguments() == 0 ||
      !llvm::equal(getBody().getArguments().drop_front(), getInputs(),
                   isScalarOf))
    return emitOpError("A3: the body must take a score and each input");
  return success();
}

} // namespace weir
