//===- FuseAttention.cpp - Merge two products and the softmax between -----===//
// Attention's scores are far larger than its inputs and results. In one kernel
// they stay in the cache. Any mask, bias or variant of softmax will do, as long
// as it works row by row.
// Expects: dispatches. Ensures: each such chain in a block is one dispatch.

#include "compiler/Codegen/Cpu/Product.h"
#include "mlir/IR/IRMapping.h"

namespace weir::codegen::cpu {
namespace {

using fusion::DispatchOp;

constexpr size_t kLongestChain = 6;

bool isProduct(Operation *op) {
  return isa_and_nonnull<stablehlo::DotGeneralOp>(
      cast<DispatchOp>(op).getDominantOp());
}

/// `first` and the dispatches through which all of its results flow into one
/// other product, in program order. Empty if there is no such chain.
SmallVector<Operation *> findChain(DispatchOp first) {
  llvm::SetVector<Operation *> chain;
  chain.insert(first);
  for (size_t i = 0; i < chain.size(); ++i) {
    if (i != 0 && isProduct(chain[i]))
      continue;
    for (Operation *user : chain[i]->getUsers()) {
      chain.insert(user);
      if (!isa<DispatchOp>(user) || user->getBlock() != first->getBlock() ||
          !cast<DispatchOp>(user).getTied().empty() ||
          chain.size() > kLongestChain)
        return {};
    }
  }
  SmallVector<Operation *> sorted = chain.takeVector();
  llvm::sort(sorted, std::mem_fn(&Operation::isBeforeInBlock));
  if (llvm::count_if(sorted, isProduct) != 2 || !isProduct(sorted.back()))
    return {};
  return sorted;
}

DispatchOp merge(ArrayRef<Operation *> chain) {
  llvm::SetVector<Value> inputs;
  for (Operation *op : chain)
    for (Value operand : op->getOperands())
      if (!llvm::is_contained(chain, operand.getDefiningOp()))
        inputs.insert(operand);
  Operation *last = chain.back();
  ImplicitLocOpBuilder b(last->getLoc(), last);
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

void fuseAttention(ModuleOp module, const Machine &machine) {
  SmallVector<DispatchOp> products;
  module.walk([&](DispatchOp dispatch) {
    if (isProduct(dispatch))
      products.push_back(dispatch);
  });
  DenseSet<Operation *> erased;
  for (DispatchOp first : products) {
    if (erased.contains(first))
      continue;
    SmallVector<Operation *> chain = findChain(first);
    if (chain.empty())
      continue;
    DispatchOp merged = merge(chain);
    if (!matchAttention(merged, machine)) {
      merged.erase();
      continue;
    }
    chain.back()->replaceAllUsesWith(merged);
    erased.insert(chain.back());
    for (Operation *op : llvm::reverse(chain))
      op->erase();
  }
}

} // namespace weir::codegen::cpu
