//===- Affine.h - Recognise `(codes - zero) * scale + offset` -------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Simplify/Narrow/Blocks.h"
#include "compiler/Simplify/Narrow/Ranges.h"

namespace weir::simplifier {

/// A constant expression, as `(codes - zero - bias) * scale + offset`. All four
/// tensors have its shape, and any but the codes may be absent.
struct Affine {
  /// How many bits a code needs: 2, 4, 8, or more if it is not narrow.
  int64_t getBits() const;
  /// The scale, the zero and the offset.
  std::array<Value *, 3> getParts() { return {&scale, &zero, &offset}; }

  /// Integers within `range`, or floats of 4 or 8 bits.
  Value codes;
  Range range;
  Value scale, zero, offset;
  double bias = 0;
};

/// Creates the ops of an `Affine`'s tensors as it goes, and leaves them behind,
/// unused, if it then fails. No op may be erased while this is in use.
class AffineMatcher {
public:
  explicit AffineMatcher(ImplicitLocOpBuilder &b) : b(b) {}

  /// `value` must be a constant expression.
  std::optional<Affine> match(Value value, int depth = 0);

  BlockAnalysis blocks;

private:
  std::optional<Affine> matchCodes(Value value);
  std::optional<Affine> matchOp(Operation *op, int depth);
  std::optional<Affine> matchArithmetic(Operation *op, int depth);
  std::optional<Affine> matchConcatenation(Operation *op, int depth);
  Value undoWidening(Value value);
  int64_t countDistinct(Value value);

  ImplicitLocOpBuilder &b;
  DenseMap<Value, std::optional<Affine>> known;
};

} // namespace weir::simplifier
