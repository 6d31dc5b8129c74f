//===- Weighting.h - Attention whose weights are no plain softmax ---------===//
// Attention can give each row's greatest score `m`, and its sums with the
// weights `exp(s - m)`. Those are enough for any weights `w(s)` that are an
// exponential times a factor for the row, whatever makes that factor:
//   sum(w(s)) = w(m) * sum(exp(s - m));   w(s) @ v = w(m) * (exp(s - m) @ v)
// So the program's own ops run again, on one score for each row. Weights that
// are the score times a factor for the row go the same way, with 1 for `m`.

#pragma once

#include "compiler/Simplify/ScoreSpace.h"

namespace weir::simplifier {

class Weighting {
public:
  Weighting(ScoreSpace &space, Operation *root) : space(space), root(root) {}

  /// Finds the scores from which `weight`, an operand of `root`, is made.
  bool match(const Element &weight);
  /// Whether `tensor`, which comes before `root`, is made from the scores.
  bool needsScores(Value tensor) const {
    return dependents.contains(tensor.getDefiningOp());
  }
  /// Replaces the reductions of the scores, and gives the factor for each row
  /// of the weighted values. `most` and `sum` are attention's results, which
  /// have the dimensions `dims` and come just before `root`.
  Expr replace(Expr most, Expr sum, ArrayRef<int64_t> dims);

  Element score;
  /// If the score is a `select`, and the weights are zeroed by the same mask:
  /// the mask, and the operand of that `select` for visible keys. Attention
  /// must give the other keys no weight.
  Element mask;
  unsigned visibleOperand = 0;
  /// A factor of the weights that differs by key.
  Element valueScale;
  /// The attributes of the op.
  double rate = 0;
  bool isLinear = false;
  std::optional<bool> isAbsolute;
  /// The ops on the scores, up to and with their reductions, in program order.
  SmallVector<Operation *> ops;

private:
  /// A tensor that is made from the scores. Besides the keys that attention
  /// weighs, its rows may have a rest, all with one score: a sink that is
  /// concatenated to them, or the keys behind `mask`.
  struct Term {
    /// `rate * s + row`, `exp(rate * s) * row` or `s * row`, and `|s * row|`.
    enum { Exponent, Weight, Magnitude } kind;
    Point point;
    double rate = 1;
    bool dropsRest = false;
    /// The concatenation of a sink, while this tensor has room for it.
    Operation *widening = nullptr;
    Element valueScale = {};
  };

  bool findScore(const Element &weight);
  std::optional<Element> findRow(Element element);
  bool matchRate(const Term &term);
  bool matchReduce(stablehlo::ReduceOp reduce, const Term &term);
  bool matchMask(const Element &select, unsigned number);
  bool matchSink(Operation *op, unsigned number, Term &term);
  bool matchOp(Operation *op, unsigned number, Term &term);

  ScoreSpace &space;
  Operation *root;
  Value weights;
  DenseMap<Value, Term> terms;
  DenseMap<Operation *, Element> reductions;
  Element restScore;
  SetVector<Operation *> dependents;
};

} // namespace weir::simplifier
