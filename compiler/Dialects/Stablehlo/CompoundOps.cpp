//===- CompoundOps.cpp - The ops that do not outlive Import ---------------===//

#include "compiler/Dialects/Stablehlo/CompoundOps.h"

#include "compiler/Dialects/Stablehlo/Syntax.h"

namespace weir::stablehlo {

// In generic syntax, the distribution of an rng is an opaque attribute.

static ParseResult parseDistribution(OpAsmParser &parser, Attribute &attr) {
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  Builder &b = parser.getBuilder();
  attr = OpaqueAttr::get(b.getStringAttr("stablehlo"),
                         ("rng_distribution " + name).str(), b.getNoneType());
  return success();
}

static void printDistribution(OpAsmPrinter &printer, RngOp op, Attribute) {
  printer << op.getDistribution();
}

StringRef RngOp::getDistribution() {
  auto opaque = dyn_cast<OpaqueAttr>(getRngDistribution());
  return opaque ? opaque.getAttrData().rsplit(' ').second : "";
}

} // namespace weir::stablehlo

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
