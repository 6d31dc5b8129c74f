//===- Names.h - The names that JAX gives arguments -----------------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

namespace weir {

/// The steps of a name such as `params['h'][0].w`: `params`, `h`, `0`, `w`.
SmallVector<StringRef> splitName(StringRef name);

} // namespace weir
