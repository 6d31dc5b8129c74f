//===- Experts.cpp - Products in which each row picks its matrix ----------===//

#include "compiler/Dialects/Weir/Experts.h"

#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "mlir/IR/Builders.h"

#define GET_OP_CLASSES
#include "compiler/Dialects/Weir/Experts.cpp.inc"

namespace weir {

int64_t ExpertDotOp::getSummedRank() {
  return (rankOf(getRows()) + rankOf(getExperts()) - getStackRank() -
          rankOf(getResult())) /
         2;
}

LogicalResult ExpertDotOp::verify() {
  if (getIndices().empty() || !llvm::all_equal(getIndices().getTypes()))
    return emitOpError("E1: needs indices, all of one type");
  ArrayRef<int64_t> rows = shapeOf(getRows()), experts = shapeOf(getExperts()),
                    picks = shapeOf(getIndices().front());
  int64_t summed = getSummedRank(), stack = getStackRank();
  if (summed < 0 || getBatchRank() > picks.size() ||
      stack + summed > std::ssize(experts) ||
      std::ssize(picks) + summed > std::ssize(rows) ||
      rows.take_front(picks.size()) != picks ||
      rows.take_front(getBatchRank()) != experts.take_front(getBatchRank()) ||
      rows.take_back(summed) != experts.slice(stack, summed) ||
      !llvm::equal(
          shapeOf(getResult()),
          joinDims(rows.drop_back(summed), experts.drop_front(stack + summed))))
    return emitOpError("E2: the shapes do not fit together");
  return success();
}

LogicalResult LiveRowsOp::verify() {
  if (rankOf(getSource()) < 2 ||
      shapeOf(getCounts()) != shapeOf(getSource()).take_front())
    return emitOpError("L1: needs one count for each matrix of rows");
  return success();
}

} // namespace weir
