//===- FlattenBranches.cpp - Bound how deeply branches nest ---------------===//
// Each concatenation or pad of a fused chain branches inside the next one's
// branch. SPIR-V allows 1,023 levels, and lavapipe gives wrong results past 80.
// Branches below a certain depth become predicates:
//
//   r = if (c) { p = gep; x = load p; yield x } else { yield y }
//   =>  p = gep; x = if (c) { load p }; r = select c, x, y

#include "compiler/Codegen/Spirv/Spirv.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace weir::codegen::spirv {
namespace {

/// A balanced concatenation of thousands of operands stays within this.
constexpr int kMaxNestedRegions = 16;

/// Runs `op` only where `predicate` holds. Elsewhere its results are zero.
void guard(ImplicitLocOpBuilder &b, Operation *op, const Expr &predicate) {
  OpBuilder::InsertionGuard restore(b);
  auto branch = scf::IfOp::create(b, op->getResultTypes(), predicate.value(),
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  op->replaceAllUsesWith(branch);
  op->moveBefore(branch.thenBlock(), branch.thenBlock()->end());
  b.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(b, op->getResults());
  b.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(
      b, llvm::map_to_vector(op->getResultTypes(), [&](Type type) -> Value {
        return arith::ConstantOp::create(b, b.getZeroAttr(type));
      }));
}

/// Moves both sides of `branch`, which is reached where `isReached` holds, to
/// the builder's position.
void flatten(ImplicitLocOpBuilder &b, scf::IfOp branch, const Expr &isReached) {
  Expr condition(b, branch.getCondition());
  for (auto [side, isTaken] : llvm::zip_equal(
           branch->getRegions(), std::array{condition, ~condition})) {
    Expr predicate = isReached & isTaken;
    for (Operation &op : llvm::make_early_inc_range(side.getOps())) {
      if (auto inner = dyn_cast<scf::IfOp>(op))
        flatten(b, inner, predicate);
      else if (op.getNumRegions() != 0 || !isMemoryEffectFree(&op))
        guard(b, &op, predicate);
      else if (!isa<scf::YieldOp>(op))
        op.moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
    }
  }
  for (auto [i, result] : llvm::enumerate(branch.getResults()))
    result.replaceAllUsesWith(arith::SelectOp::create(
        b, condition.value(), branch.thenYield().getOperand(i),
        branch.elseYield().getOperand(i)));
}

void flattenBelow(Operation *parent, int depth) {
  for (Region &region : parent->getRegions())
    for (Operation &op : llvm::make_early_inc_range(region.getOps())) {
      auto branch = dyn_cast<scf::IfOp>(op);
      if (!branch || depth < kMaxNestedRegions) {
        flattenBelow(&op, depth + 1);
        continue;
      }
      // The branches in a loop are left to this walk, and not to `flatten`.
      branch.walk([](LoopLikeOpInterface loop) {
        flattenBelow(loop, kMaxNestedRegions);
      });
      ImplicitLocOpBuilder b(branch.getLoc(), branch);
      flatten(b, branch, Expr(b, branch.getCondition()).like(1));
      branch.erase();
    }
}

} // namespace

void flattenBranches(ModuleOp kernel) { flattenBelow(kernel, 0); }

} // namespace weir::codegen::spirv
