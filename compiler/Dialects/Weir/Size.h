//===- Size.h - Integers that follow from a call's shapes -----------------===//
// A size is a polynomial over the dimensions that `--dim` names, and over
// quotients, minima and maxima of other sizes. It is kept in a normal form and
// knows its bounds, so that `2 * (n + 1) / 2 - 1` is `n`, and `min(n, 9)` is
// `n` if that is at most 8.

#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/OpImplementation.h"

namespace weir {

struct SizeStorage;

/// A size that is not a constant: `#weir.size<2 * n[1](1, 8) + 1>`, where the
/// dimension `n` has slot 1 and lies from 1 to 8.
struct SizeAttr
    : mlir::Attribute::AttrBase<SizeAttr, mlir::Attribute, SizeStorage> {
  using Base::Base;
  static constexpr llvm::StringLiteral name = "weir.size";
  friend class Size;
};

class Size {
public:
  enum class Kind : uint8_t {
    Constant,
    Dimension,
    /// Each operand times its coefficient, plus `getConstant()`.
    Sum,
    Product,
    /// Rounds down. A division by zero gives zero.
    Quotient,
    Min,
    Max,
  };

  Size(int64_t constant = 0) : constant(constant) {}
  /// `attribute` is what `toAttribute` gave.
  explicit Size(mlir::Attribute attribute);
  /// Kernels find the value at `slot` of a call's table of sizes.
  static Size getDimension(mlir::MLIRContext *context, llvm::StringRef name,
                           int64_t slot, int64_t min, int64_t max);
  /// A `SizeAttr`, or an integer for a constant.
  mlir::Attribute toAttribute(mlir::MLIRContext *context) const;

  Kind getKind() const;
  bool isConstant() const { return !attribute; }
  int64_t getConstant() const;
  llvm::ArrayRef<Size> getOperands() const;
  llvm::ArrayRef<int64_t> getCoefficients() const;
  /// Of a dimension.
  llvm::StringRef getName() const;
  int64_t getSlot() const;

  /// Bounds, both inclusive. They are tight for all but contrived sizes.
  int64_t getMin() const;
  int64_t getMax() const;
  /// How many operations it takes to compute.
  int64_t getCost() const;
  /// The dimensions that it depends on, by slot.
  llvm::SmallVector<Size, 4> getDimensions() const;

  int64_t evaluate(llvm::function_ref<int64_t(Size)> valueOf) const;
  Size substitute(llvm::function_ref<Size(Size)> valueOf) const;
  /// As in `2*n + 1`.
  std::string str() const;

  bool operator==(const Size &) const = default;

private:
  friend struct SizeStorage;

  int64_t constant = 0;
  SizeAttr attribute;
};

Size operator+(Size a, Size b);
Size operator-(Size a, Size b);
Size operator*(Size a, Size b);
Size divideFloor(Size a, Size b);
inline Size divideCeil(Size a, Size b) { return divideFloor(a + b - 1, b); }
Size min(Size a, Size b);
Size max(Size a, Size b);
/// 1 or 0.
inline Size isLess(Size a, Size b) { return min(max(b - a, 0), 1); }
inline Size isEqual(Size a, Size b) { return 1 - isLess(a, b) - isLess(b, a); }

/// Whether `a` and `b` are known to be equal in every call.
inline bool areEqual(Size a, Size b) { return a == b || a - b == Size(0); }

/// A size above this cost is not worth tracking.
inline constexpr int64_t kMaxSizeCost = 400;

} // namespace weir

MLIR_DECLARE_EXPLICIT_TYPE_ID(weir::SizeAttr)
