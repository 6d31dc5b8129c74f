//===- CompoundOps.h - The ops that do not outlive Import -----------------===//

#pragma once

#include "compiler/Import/ChloOps.h"
#include "compiler/Import/StablehloOps.h"

#define GET_OP_CLASSES
#include "compiler/Import/ChloCompoundOps.h.inc"
#define GET_OP_CLASSES
#include "compiler/Import/StablehloCompoundOps.h.inc"
