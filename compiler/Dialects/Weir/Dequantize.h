//===- Dequantize.h - Narrow weights --------------------------------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

#define GET_OP_CLASSES
#include "compiler/Dialects/Weir/Dequantize.h.inc"
