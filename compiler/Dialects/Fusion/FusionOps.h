//===- FusionOps.h - Dispatches, views and values made at load ------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/IR/SymbolTable.h"

#include "compiler/Dialects/Fusion/FusionDialect.h.inc"
#include "compiler/Dialects/Fusion/FusionEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Fusion/FusionAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Fusion/FusionOps.h.inc"

namespace weir::fusion {

/// The kind of dispatch that `op` dominates, or `Loop` if `op` dominates none.
Kind getKind(Operation *op);

/// The bytes that a tensor of this type takes, with its layout's padding.
int64_t getSizeBytes(Type tensorType);

} // namespace weir::fusion
