//===- CodegenOps.h - Targets' decisions about kernels --------------------===//

#pragma once

#include "compiler/Dialects/Fusion/FusionOps.h"

#include "compiler/Dialects/Codegen/CodegenDialect.h.inc"
#include "compiler/Dialects/Codegen/CodegenEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Codegen/CodegenAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Codegen/CodegenOps.h.inc"
