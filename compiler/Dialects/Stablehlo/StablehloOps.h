//===- StablehloOps.h - The core of StableHLO -----------------------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/Shapes.h"

#include "compiler/Dialects/Stablehlo/StablehloDialect.h.inc"
#include "compiler/Dialects/Stablehlo/StablehloEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Stablehlo/StablehloAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Stablehlo/StablehloOps.h.inc"
