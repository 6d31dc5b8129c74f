//===- CompoundOps.cpp - StableHLO and CHLO ops outside the core ----------===//

#include "compiler/Dialects/Stablehlo/CompoundOps.h"

#include "compiler/Dialects/Stablehlo/Syntax.h"

#define GET_OP_CLASSES
#include "compiler/Dialects/Chlo/ChloCompoundOps.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Stablehlo/StablehloCompoundOps.cpp.inc"

namespace weir {

void stablehlo::StablehloDialect::addCompoundOps() {
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Stablehlo/StablehloCompoundOps.cpp.inc"
      >();
}

void chlo::ChloDialect::addCompoundOps() {
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Chlo/ChloCompoundOps.cpp.inc"
      >();
}

} // namespace weir
