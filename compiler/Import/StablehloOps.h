//===- StablehloOps.h - The core of StableHLO -----------------------------===//

#pragma once

#include "compiler/Import/WeirOps.h"

#include "compiler/Import/StablehloDialect.h.inc"
#include "compiler/Import/StablehloEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Import/StablehloAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/Import/StablehloOps.h.inc"
