//===- ControlFlow.cpp - Loops and branches, whatever their op ------------===//

#include "compiler/Dialects/Stablehlo/ControlFlow.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"

namespace weir {
using llvm::APSInt;

bool isLoop(Operation *op) { return isa<stablehlo::WhileOp, RepeatOp>(op); }

bool isControlFlow(Operation *op) {
  return isLoop(op) || isa<stablehlo::CaseOp>(op);
}

bool isCondition(Region &region) {
  auto loop = dyn_cast<stablehlo::WhileOp>(region.getParentOp());
  return loop && &region == &loop.getCond();
}

Value getTestedValue(Operation *op) {
  if (auto loop = dyn_cast<stablehlo::WhileOp>(op))
    return loop.getCond().front().back().getOperand(0);
  if (auto branch = dyn_cast<stablehlo::CaseOp>(op))
    return branch.getIndex();
  return {};
}

SmallVector<Value> getYieldedValues(OpResult result) {
  SmallVector<Value> values;
  for (Region &region : result.getOwner()->getRegions())
    if (!isCondition(region))
      values.push_back(
          region.front().back().getOperand(result.getResultNumber()));
  return values;
}

SmallVector<Value> getUsedValues(Operation *op) {
  SmallVector<Value> values(op->getOperands());
  if (!op->hasTrait<OpTrait::IsIsolatedFromAbove>()) {
    SetVector<Value> captured;
    getUsedValuesDefinedAbove(op->getRegions(), captured);
    llvm::append_range(values, captured);
  }
  return values;
}

std::optional<APSInt> getConstantInteger(Value value) {
  SmallVector<IntegerType> types;
  while (true) {
    auto tensor = dyn_cast<RankedTensorType>(value.getType());
    if (!tensor || tensor.getRank() != 0 ||
        !tensor.getElementType().isInteger())
      return std::nullopt;
    types.push_back(cast<IntegerType>(tensor.getElementType()));
    auto convert = value.getDefiningOp<stablehlo::ConvertOp>();
    if (!convert)
      break;
    value = convert.getOperand();
  }
  APInt bits;
  if (!matchPattern(value, m_ConstantInt(&bits)))
    return std::nullopt;
  APSInt result(bits);
  for (IntegerType type : llvm::reverse(types)) {
    bool isBoolean = type.getWidth() == 1;
    result = isBoolean ? APInt(1, !result.isZero())
                       : APInt(result.extOrTrunc(type.getWidth()));
    result.setIsUnsigned(isBoolean || type.isUnsigned());
  }
  return result;
}

static void foldCasesIn(Block &block);

static void foldCase(stablehlo::CaseOp op, const APSInt &index) {
  size_t chosen = index.getLimitedValue(op.getBranches().size() - 1);
  Block &branch = op.getBranches()[chosen].front();
  foldCasesIn(branch);
  Operation *terminator = &branch.back();
  IRRewriter rewriter(op);
  rewriter.inlineBlockBefore(&branch, op);
  rewriter.replaceOp(op, terminator->getOperands());
  rewriter.eraseOp(terminator);
}

// In order, so that one case's constant result can be the next one's index.
static void foldCasesIn(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    auto branching = dyn_cast<stablehlo::CaseOp>(op);
    std::optional<APSInt> index =
        branching ? getConstantInteger(branching.getIndex()) : std::nullopt;
    if (index)
      foldCase(branching, *index);
    else
      foldConstantCases(&op);
  }
}

void foldConstantCases(Operation *root) {
  for (Region &region : root->getRegions())
    for (Block &block : region)
      foldCasesIn(block);
}

Operation *rebuild(Operation *op, ValueRange operands, TypeRange resultTypes) {
  OperationState state(op->getLoc(), op->getName(), operands, resultTypes,
                       op->getAttrs());
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  return OpBuilder(op).create(state);
}

} // namespace weir
