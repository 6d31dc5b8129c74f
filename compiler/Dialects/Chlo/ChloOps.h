//===- ChloOps.h - The CHLO ops in the core -------------------------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

#include "compiler/Dialects/Chlo/ChloDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Chlo/ChloOps.h.inc"
