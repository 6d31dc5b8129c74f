//===- FuseAttention.cpp - Merge two dots and the softmax between ---------===//
// Attention's scores are far larger than its inputs and results. In one kernel
// they stay in L2. Any mask, bias or softmax will do that works row by row.
// Expects: dispatches. Ensures: each such chain in a block is one dispatch.

#include "compiler/Analysis/DotChain.h"
#include "compiler/Codegen/Cpu/Gemm.h"
#include "mlir/IR/IRMapping.h"

namespace weir::codegen::cpu {
namespace {

DispatchOp merge(ArrayRef<Operation *> chain) {
  llvm::SetVector<Value> inputs;
  for (Operation *op : chain)
    for (Value operand : op->getOperands())
      if (!llvm::is_contained(chain, operand.getDefiningOp()))
        inputs.insert(operand);
  Operation *last = chain.back();
  ImplicitLocOpBuilder b(chain.front()->getLoc(), last);
  auto merged = DispatchOp::create(
      b, fusion::Kind::Attention, last->getResultTypes(), inputs.getArrayRef());
  merged->setDiscardableAttrs(last->getDiscardableAttrDictionary());

  b.setInsertionPointToEnd(&merged.getBody().front());
  IRMapping mapping;
  mapping.map(inputs, merged.getBody().getArguments());
  auto forward = [&](ValueRange from, ValueRange to) {
    for (auto [value, alias] : llvm::zip_equal(from, to))
      mapping.map(alias, mapping.lookup(value));
  };
  for (Operation *op : chain) {
    Block &own = op->getRegion(0).front();
    forward(op->getOperands(), own.getArguments());
    for (Operation &nested : own.without_terminator())
      b.clone(nested, mapping);
    forward(own.getTerminator()->getOperands(), op->getResults());
  }
  b.clone(last->getRegion(0).front().back(), mapping);
  return merged;
}

} // namespace

LogicalResult fuseAttention(Target &target) {
  SmallVector<DispatchOp> dots;
  target.program->walk([&](DispatchOp dispatch) {
    if (getDominantDot(dispatch))
      dots.push_back(dispatch);
  });
  DenseSet<Operation *> erased;
  for (DispatchOp first : dots) {
    if (erased.contains(first))
      continue;
    SmallVector<Operation *> chain = findDotChain(first);
    if (chain.empty())
      continue;
    DispatchOp merged = merge(chain);
    auto attention = Attention::find(merged, target.machine);
    // Fewer keys than a vector has lanes are not worth the kernel's passes.
    if (!attention || attention->output.getK() < attention->output.lanes ||
        attention->output.getN() > kMaxHeadSize ||
        attention->scores.getK() > kMaxHeadSize) {
      merged.erase();
      continue;
    }
    chain.back()->replaceAllUsesWith(merged);
    erased.insert(chain.back());
    for (Operation *op : llvm::reverse(chain))
      op->erase();
  }
  return success();
}

} // namespace weir::codegen::cpu
