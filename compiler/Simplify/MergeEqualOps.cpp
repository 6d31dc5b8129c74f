//===- MergeEqualOps.cpp - Common subexpression elimination ---------------===//
// MLIR's CSE hashes an op without its regions. All branches on one index then
// collide, as do all loops with the same operands, which takes quadratic time.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Simplify/Passes.h"
#include "llvm/ADT/ScopedHashTable.h"

namespace weir::simplifier {
namespace {

struct EqualOps : DenseMapInfo<Operation *> {
  /// Adds up the hashes of the nested ops and of the values that they use from
  /// outside, so the order of commutative operands makes no difference.
  static unsigned getHashValue(const Operation *key) {
    auto *op = const_cast<Operation *>(key);
    size_t hash = 0;
    for (Value used : getUsedValues(op))
      hash += hash_value(used);
    op->walk([&](Operation *nested) {
      hash += OperationEquivalence::computeHash(
          nested, OperationEquivalence::ignoreHashValue,
          OperationEquivalence::ignoreHashValue,
          OperationEquivalence::IgnoreLocations);
    });
    return hash;
  }

  static bool isEqual(const Operation *left, const Operation *right) {
    auto isOp = [](const Operation *key) {
      return key != getEmptyKey() && key != getTombstoneKey();
    };
    return left == right ||
           (isOp(left) && isOp(right) &&
            OperationEquivalence::isEquivalentTo(
                const_cast<Operation *>(left), const_cast<Operation *>(right),
                OperationEquivalence::IgnoreLocations));
  }
};

using KnownOps = llvm::ScopedHashTable<Operation *, Operation *, EqualOps>;

void mergeIn(Region &region, KnownOps &known) {
  KnownOps::ScopeTy scope(known);
  for (Operation &op : llvm::make_early_inc_range(region.getOps())) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    if (op.hasTrait<OpTrait::IsIsolatedFromAbove>())
      mergeEqualOps(&op);
    else
      for (Region &inner : op.getRegions())
        mergeIn(inner, known);
    if (op.getNumResults() == 0 || !isMemoryEffectFree(&op))
      continue;
    if (Operation *equal = known.lookup(&op)) {
      op.replaceAllUsesWith(equal);
      op.erase();
    } else {
      known.insert(&op, &op);
    }
  }
}

} // namespace

void mergeEqualOps(Operation *root) {
  KnownOps known;
  for (Region &region : root->getRegions())
    mergeIn(region, known);
}

} // namespace weir::simplifier
