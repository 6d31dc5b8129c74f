//===- Math.h - The math library, as formulas -----------------------------===//
// Each function takes f32 or f64, computes in that type alone, and treats
// infinities, NaN and signed zeros as C does. A subnormal may count as zero.
// docs/numerics.md has the error bounds.

#pragma once

#include "compiler/Codegen/Common/Expr.h"

namespace weir::codegen {

/// Marks a division whose divisor is at least 1/2 and at least the magnitude of
/// the dividend, which is below 2^64. It may err by about an ULP, but must stay
/// within [-1, 1] and give those ends exactly.
inline constexpr StringLiteral kFractionAttr = "weir.fraction";

// MathExponential.cpp
Expr exp(const Expr &x);
Expr expm1(const Expr &x);
Expr logistic(const Expr &x);
Expr tanh(const Expr &x);
Expr erf(const Expr &x);
Expr erfc(const Expr &x);
Expr log(const Expr &x);
Expr log1p(const Expr &x);
Expr pow(const Expr &x, const Expr &y);
/// For a result of at most 16 bits on a GPU. These err by about 2^-15 of it at
/// the ends of the range, and far less elsewhere.
Expr roughExp(const Expr &x);
Expr roughLogistic(const Expr &x);

// MathTrigonometric.cpp
Expr sin(const Expr &x);
Expr cos(const Expr &x);
Expr tan(const Expr &x);
Expr atan2(const Expr &y, const Expr &x);

// MathAlgebraic.cpp
Expr cbrt(const Expr &x);
Expr fmod(const Expr &x, const Expr &y);
Expr round(const Expr &x);
/// As in IEEE 754: NaN if either is, and -0 is less than 0.
Expr maximum(const Expr &x, const Expr &y);
Expr minimum(const Expr &x, const Expr &y);

} // namespace weir::codegen
