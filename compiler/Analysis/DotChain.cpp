//===- DotChain.cpp - Two dots, and the dispatches between them -----------===//

#include "compiler/Analysis/DotChain.h"

#include "llvm/ADT/SetVector.h"

namespace weir {

using fusion::DispatchOp;

constexpr size_t kMaxChainLength = 6;

stablehlo::DotGeneralOp getDominantDot(Operation *op) {
  auto dispatch = dyn_cast<DispatchOp>(op);
  return dyn_cast_or_null<stablehlo::DotGeneralOp>(
      dispatch ? dispatch.getDominantOp() : nullptr);
}

SmallVector<Operation *> findDotChain(Operation *first) {
  if (!getDominantDot(first))
    return {};
  llvm::SetVector<Operation *> chain;
  chain.insert(first);
  for (size_t i = 0; i < chain.size(); ++i) {
    if (i != 0 && getDominantDot(chain[i]))
      continue;
    for (Operation *user : chain[i]->getUsers()) {
      chain.insert(user);
      if (!isa<DispatchOp>(user) || user->getBlock() != first->getBlock() ||
          !cast<DispatchOp>(user).getTied().empty() ||
          chain.size() > kMaxChainLength)
        return {};
    }
  }
  SmallVector<Operation *> sorted = chain.takeVector();
  llvm::sort(sorted, std::mem_fn(&Operation::isBeforeInBlock));
  if (llvm::count_if(sorted, getDominantDot) != 2 ||
      !getDominantDot(sorted.back()))
    return {};
  return sorted;
}

} // namespace weir
