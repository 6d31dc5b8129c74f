//===- CompoundOps.h - StableHLO and CHLO ops outside the core ------------===//

#pragma once

#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"

#define GET_OP_CLASSES
#include "compiler/Dialects/Chlo/ChloCompoundOps.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Stablehlo/StablehloCompoundOps.h.inc"
