//===- Conversions.h - Between element types, and to and from memory ------===//
// Values are in compute types, and the `Type` arguments are element types of
// tensors. Elementwise.h has the entry points for kernels.

#pragma once

#include "compiler/Codegen/Common/Expr.h"

namespace weir::codegen {

/// Booleans count as unsigned.
inline bool isUnsigned(Type type) {
  return type.isUnsignedInteger() || type.isInteger(1);
}

/// The bits of `x` in `type`, as an integer of just that width; and back.
Expr toBits(const Expr &x, Type type);
Expr fromBits(const Expr &bits, Type type);

/// The bits of the float of up to 16 bits that is nearest to `x`, without
/// hardware for it.
Expr encodeOnIntegers(const Expr &x, Type type);

/// Drops the excess precision that a narrow float has in its compute type.
Expr roundTo(const Expr &x, Type type);

Expr convert(const Expr &x, Type from, Type to);

Expr reducePrecision(const Expr &x, Type type, int64_t exponentBits,
                     int64_t mantissaBits);

} // namespace weir::codegen
