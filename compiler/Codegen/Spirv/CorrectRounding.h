//===- CorrectRounding.h - IEEE 754's quotients and roots on any device ---===//

#pragma once

#include "compiler/Codegen/Common/Expr.h"

namespace weir::codegen::spirv {

/// Division and square root of f32 or f64, rounded to nearest. A subnormal
/// operand counts as zero only on a device that flushes it. A subnormal
/// quotient may be flushed.
Expr divideCorrectly(const Expr &x, const Expr &y);
Expr sqrtCorrectly(const Expr &x);

} // namespace weir::codegen::spirv
