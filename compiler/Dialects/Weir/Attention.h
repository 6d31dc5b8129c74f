//===- Attention.h - Two products and the softmax between them ------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

#define GET_OP_CLASSES
#include "compiler/Dialects/Weir/Attention.h.inc"
