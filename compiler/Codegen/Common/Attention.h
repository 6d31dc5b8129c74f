//===- Attention.h - What all targets' attention kernels share ------------===//
// A kernel visits the keys in blocks, with an online softmax: each row keeps
// its greatest score so far, the sum of its weights relative to that score, and
// the sum of its weighted values.

#pragma once

#include "compiler/Codegen/Common/Evaluator.h"
#include "compiler/Dialects/Weir/Attention.h"

namespace weir::codegen {

/// A running maximum starts here, and not at minus infinity, so that a score of
/// minus infinity has a weight of zero even before any other is seen.
inline constexpr double kLowestScore = std::numeric_limits<float>::lowest();

/// A key is hidden if its score is certain to be at most this.
inline constexpr double kHiddenScore = -1000;

/// For one of the op's `inputs`.
inline bool variesByKey(Value input) { return shapeOf(input).back() > 1; }

/// `batch` and `row` are positions in `batches` and `rows`. Any index may have
/// lanes, and all elements are f32.
struct Attention {
  explicit Attention(fusion::DispatchOp dispatch);

  Point locateQuery(const Index &batch, const Index &row, const Index &d) const;
  Point locateKey(const Index &batch, const Index &key, const Index &d) const;
  Point locateValue(const Index &batch, const Index &key,
                    const Index &d) const {
    return locateKey(batch, key, d);
  }
  /// The point of the op's `bound`, or of one of its `inputs`.
  Point locateInput(Value input, const Index &batch, const Index &row,
                    const Index &key) const;
  bool variesByRow(Value input) const {
    return product(shapeOf(input).drop_back().take_back(rows.shape.size())) > 1;
  }

  Value getQuery(Evaluator &evaluator, const Index &batch, const Index &row,
                 const Index &d) const {
    return evaluator.get(op.getQuery(), locateQuery(batch, row, d));
  }
  Value getKey(Evaluator &evaluator, const Index &batch, const Index &key,
               const Index &d) const {
    return evaluator.get(op.getKey(), locateKey(batch, key, d));
  }
  Value getValue(Evaluator &evaluator, const Index &batch, const Index &key,
                 const Index &d) const {
    return evaluator.get(op.getValue(), locateValue(batch, key, d));
  }
  /// Applies the op's body, or another `body` with the same arguments.
  Value modifyScore(Evaluator &evaluator, Value score, const Index &batch,
                    const Index &row, const Index &key,
                    Region *body = nullptr) const;

  /// The score that has no weight.
  double getHiddenScore() const;
  /// The factor on a row's sums when its maximum grows by minus `gap`.
  Value getFactor(KernelBuilder &b, Value gap) const;
  Value getWeight(KernelBuilder &b, Value score, Value max) const;
  /// What a weight adds to its row's sum.
  Value getTerm(KernelBuilder &b, Value weight) const;

  /// Divides by the scalar `sum`, runs the epilogue and stores. If the keys are
  /// split, stores what `part` has found instead.
  void store(Evaluator &evaluator, const Index &part, const Index &batch,
             const Index &row, const Index &d, Value weighted, Value max,
             Value sum) const;

  mutable AttentionOp op;
  Box batches, rows;
  int64_t keys, keyWidth, valueWidth, parts;
  /// Keys from here on are padding. They need the hidden score, and
  /// their values must not be multiplied.
  Size liveKeys;
};

/// Replaces `dispatch` by two with no configuration: attention in `parts`, and
/// a loop that merges the parts and runs the epilogue. The merge is unrolled.
std::array<fusion::DispatchOp, 2> splitKeys(fusion::DispatchOp dispatch,
                                            int64_t parts);

/// The lanes or the threads that scan a mask in memory together. With fewer
/// keys than members, nothing is skipped.
struct Team {
  Index member = 0;
  int64_t size = 1;
  /// Gives each member the combination of all members' values.
  std::function<Value(Value, function_ref<Value(Value, Value)>)> reduce;
};

/// A boolean in the op's body, and what it is where its mask hides nothing.
struct MaskCondition {
  Value value;
  bool sees;
};

/// One workgroup's loop over the keys.
struct KeyLoop {
  Index batch;
  /// Numbers of live rows, and not positions.
  Span rows;
  Index part;
  /// The keys of a block, and the most blocks that one step takes. With zero,
  /// a step takes a whole range of blocks.
  int64_t blockKeys, runBlocks = 1;
  Team team;
  /// If set, this takes the place of `step` for one range of blocks, before any
  /// others. They have no padding, and all `conditions` hold for all rows.
  std::function<Values(Index, Value, ValueRange)> stepUnmasked = {};
  ArrayRef<MaskCondition> conditions = {};
};

/// Calls `step(firstBlock, blockCount, carried)` for runs of blocks that cover
/// the part's share of the keys that the rows can see. The other keys have low
/// scores, but may still count, as in a row that is masked whole. So
/// `getLeastMax(carried)` gives the least running maximum of the live rows, and
/// if that is low too, `step` gets those keys as well. Control flow is uniform,
/// and `step` is emitted once. In VisibleKeys.cpp.
Values foldVisibleKeys(Evaluator &evaluator, const Attention &attention,
                       const KeyLoop &loop, ValueRange inits,
                       function_ref<Values(Index, Value, ValueRange)> step,
                       function_ref<Value(ValueRange)> getLeastMax);

} // namespace weir::codegen
