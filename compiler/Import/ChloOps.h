//===- ChloOps.h - The CHLO ops in the core -------------------------------===//

#pragma once

#include "compiler/Import/WeirOps.h"

#include "compiler/Import/ChloDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/Import/ChloOps.h.inc"
