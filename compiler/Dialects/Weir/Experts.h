//===- Experts.h - Products in which each row picks its matrix ------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

#define GET_OP_CLASSES
#include "compiler/Dialects/Weir/Experts.h.inc"
