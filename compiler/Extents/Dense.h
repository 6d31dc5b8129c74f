//===- Dense.h - Between a tensor at its capacity and a dense array -------===//

#pragma once

#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Dialects/Weir/Extents.h"

namespace weir::extents {

/// A tensor of the type of `x`, whose first bytes are the live elements of `x`
/// with no padding between them. `unpack` is the inverse.
Expr pack(Expr x, ArrayRef<Size> extents);
Expr unpack(Expr dense, ArrayRef<Size> extents);

} // namespace weir::extents
