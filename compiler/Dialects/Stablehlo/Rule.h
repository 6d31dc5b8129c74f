//===- Rule.h - Checks that verifiers are made of -------------------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/Shapes.h"

namespace weir {

/// One numbered rule of an op. Each method returns whether its check holds, and
/// otherwise emits an error with the rule's number, and with what was found and
/// expected. A chain of `&&` thus stops at the first fault, and later checks
/// may rely on earlier checks.
class Rule {
public:
  Rule(Operation *op, int number) : op(op), number(number) {}

  bool holds(bool condition, const Twine &message) const;

  bool equal(const Twine &what, int64_t found, int64_t expected) const;
  bool equal(const Twine &what, Type found, Type expected) const;
  bool equal(const Twine &what, ArrayRef<int64_t> found,
             ArrayRef<int64_t> expected) const;

  /// All `values` lie from `least` to `most`, inclusive.
  bool within(const Twine &what, ArrayRef<int64_t> values, int64_t least,
              int64_t most = kMaxElements) const;
  /// There are `count` values, and none is under `least` or absurdly large.
  bool list(const Twine &what, ArrayRef<int64_t> values, int64_t count,
            int64_t least) const;
  /// There is a value for each of `limits`, from 0 to that limit.
  bool fits(const Twine &what, ArrayRef<int64_t> values,
            ArrayRef<int64_t> limits) const;
  /// `dims` are distinct dimensions of a tensor of `rank`.
  bool dimensions(const Twine &what, ArrayRef<int64_t> dims,
                  int64_t rank) const;

  bool tensor(const Twine &what, Value value, ArrayRef<int64_t> shape,
              Type elementType) const;
  /// There is at least one of `values`, and they have one shape.
  bool oneShape(const Twine &what, ValueRange values) const;

  bool region(const Twine &what, Region &region, TypeRange arguments,
              TypeRange results) const;
  /// `body` combines two lists of scalars into one, with the element types of
  /// `results`. Each input can be promoted to its result's element type.
  bool combiner(Region &body, ValueRange inputs, ValueRange results) const;
  /// The op's window, of `rank` sizes, is well formed.
  bool window(int64_t rank, DenseIntElementsAttr padding) const;

private:
  InFlightDiagnostic fail() const;

  Operation *op;
  int number;
};

} // namespace weir
