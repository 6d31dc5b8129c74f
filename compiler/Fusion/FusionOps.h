//===- FusionOps.h - Dispatches, views and values made at load ------------===//

#pragma once

#include "compiler/Import/WeirOps.h"
#include "mlir/IR/SymbolTable.h"

#include "compiler/Fusion/FusionDialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Fusion/FusionAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/Fusion/FusionOps.h.inc"

namespace weir::fusion {

/// The bytes that a tensor of this type takes, with its layout's padding.
int64_t getSizeBytes(Type tensorType);

} // namespace weir::fusion
