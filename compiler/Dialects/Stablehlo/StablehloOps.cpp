//===- StablehloOps.cpp - The StableHLO dialect ---------------------------===//
// The generated code, which is slow to compile. Syntax, builders and verifiers
// are in Dialects/.

#include "compiler/Dialects/Stablehlo/StablehloOps.h"

#include "compiler/Dialects/Stablehlo/Syntax.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

// These two are elementwise in the core, but may mix shapes until then. Their
// own verifiers check the shapes in place of the trait's.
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

Operation *StablehloDialect::materializeConstant(OpBuilder &builder,
                                                 Attribute value, Type type,
                                                 Location location) {
  auto elements = dyn_cast<ElementsAttr>(value);
  if (!elements || elements.getType() != type)
    return nullptr;
  return ConstantOp::create(builder, location, elements);
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

} // namespace weir::stablehlo
