//===- Blocks.h - The blocks in which a tensor repeats one element --------===//

#pragma once

#include "compiler/Analysis/OpKinds.h"

namespace weir::simplifier {

/// For each dimension, the length of the aligned runs of equal elements, of
/// which the last may be short. Zero stands for the whole dimension, so that
/// `std::gcd` gives the blocks that two tensors have in common.
class BlockAnalysis {
public:
  Shape get(Value value, int depth = 0);

private:
  Shape derive(Operation *op, int depth);
  /// The runs in a vector of indices, from its elements.
  int64_t getRuns(Value indices);

  DenseMap<Value, Shape> known;
  DenseMap<Value, int64_t> knownRuns;
};

void intersectBlocks(Shape &blocks, ArrayRef<int64_t> others);
/// How many blocks there are along each dimension.
Shape countBlocks(ArrayRef<int64_t> shape, ArrayRef<int64_t> blocks);

} // namespace weir::simplifier
