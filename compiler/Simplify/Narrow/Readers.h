//===- Readers.h - The products and gathers that read a weight ------------===//

#pragma once

#include "compiler/Analysis/OpKinds.h"

namespace weir::simplifier {

/// What reads a tensor's elements, after any ops that only move or convert
/// them.
struct Readers {
  /// The dimension along which to pack the tensor: K, if there is a product.
  std::optional<int64_t> axis;
  /// Whether a product reads the tensor with no gather in between.
  bool isMultiplied = false;
  bool isGathered = false;
  /// How much of a block the product's K fills.
  int64_t fill = 0;
  /// An op that cannot read the tensor in place if it is narrow.
  Operation *other = nullptr;

  void add(const Readers &more);
};

class ReaderAnalysis {
public:
  explicit ReaderAnalysis(Operation *root);

  /// Whether `value` depends only on weights and constants. False for values
  /// that are newer than the analysis.
  bool isConstant(Value value) const { return constants.contains(value); }
  Readers get(Value value);
  Readers get(OpOperand &use);

private:
  Readers follow(Value value, int depth);
  Readers follow(OpOperand &use, int depth);

  DenseSet<Value> constants;
  /// For one query.
  DenseMap<Value, Readers> known;
};

/// F16, BF16 or F32: the types that narrow weights stand in for.
inline bool isWideFloat(Value value) {
  return isa<Float16Type, BFloat16Type, Float32Type>(elementTypeOf(value));
}

/// Whether `op` gives its operand, and only says where or when.
bool isAnnotation(Operation *op);

/// Whether equal ops that have not been merged make both values.
bool areEquivalent(Value left, Value right, int depth = 12);

/// `use` is of an op that moves elements. Gives the dimension of the operand in
/// which neighbours along `dim` of the result differ.
std::optional<int64_t> traceDim(OpOperand &use, int64_t dim);

/// A copy of `op`, which moves elements, that reads `source` instead.
Value moveAlike(OpBuilder &b, Operation *op, Value source);

} // namespace weir::simplifier
