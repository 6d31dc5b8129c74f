//===- StablehloOps.cpp - The StableHLO dialect ---------------------------===//
// Holds the generated code, which is slow to compile. Syntax and verifiers are
// therefore in the other files of this folder.

#include "compiler/Dialects/Stablehlo/StablehloOps.h"

#include "compiler/Dialects/Stablehlo/Syntax.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

// Select and bitcast_convert are elementwise in the core, but may mix shapes
// before `decompose`. Their own verifiers check the shapes instead of the
// trait.
namespace mlir::OpTrait {
template <>
LogicalResult Elementwise<weir::stablehlo::SelectOp>::verifyTrait(Operation *) {
  return success();
}
template <>
LogicalResult
Elementwise<weir::stablehlo::BitcastConvertOp>::verifyTrait(Operation *) {
  return success();
}
} // namespace mlir::OpTrait

#include "compiler/Dialects/Stablehlo/StablehloDialect.cpp.inc"
#include "compiler/Dialects/Stablehlo/StablehloEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Stablehlo/StablehloAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Stablehlo/StablehloOps.cpp.inc"

namespace weir::stablehlo {

void StablehloDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "compiler/Dialects/Stablehlo/StablehloAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Stablehlo/StablehloOps.cpp.inc"
      >();
  addCompoundOps();
  allowUnknownOperations();
}

Attribute StablehloDialect::parseAttribute(DialectAsmParser &parser,
                                           Type type) const {
  StringRef mnemonic;
  Attribute attr;
  if (generatedAttributeParser(parser, &mnemonic, type, attr).has_value())
    return attr;
  if (mnemonic == "dot_algorithm")
    return succeeded(parseDotAlgorithm(parser, attr)) ? attr : nullptr;
  return parseOpaqueAttribute(parser, *this);
}

void StablehloDialect::printAttribute(Attribute attr,
                                      DialectAsmPrinter &printer) const {
  (void)generatedAttributePrinter(attr, printer);
}

Type StablehloDialect::parseType(DialectAsmParser &parser) const {
  return OpaqueType::get(StringAttr::get(getContext(), getNamespace()),
                         parser.getFullSymbolSpec());
}

std::optional<Dialect::ParseOpHook>
StablehloDialect::getParseOperationHook(StringRef) const {
  return ParseOpHook(parseUnknownOp);
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

} // namespace weir::stablehlo
