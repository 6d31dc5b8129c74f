//===- ChloOps.cpp - The CHLO dialect -------------------------------------===//

#include "compiler/Dialects/Chlo/ChloOps.h"

#include "compiler/Dialects/Stablehlo/Syntax.h"

#include "compiler/Dialects/Chlo/ChloDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Chlo/ChloOps.cpp.inc"

namespace weir::chlo {

void ChloDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Chlo/ChloOps.cpp.inc"
      >();
  addCompoundOps();
  allowUnknownOperations();
}

Attribute ChloDialect::parseAttribute(DialectAsmParser &parser, Type) const {
  return parseOpaqueAttribute(parser, *this);
}

/// `(%input) inits (%init) dimension=0 attributes {...} {body} : function type`
static ParseResult parseScan(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  IntegerAttr dimension;
  FunctionType type;
  return failure(
      parser.parseOperandList(operands, AsmParser::Delimiter::Paren) ||
      parser.parseKeyword("inits") ||
      parser.parseOperandList(operands, AsmParser::Delimiter::Paren) ||
      parser.parseKeyword("dimension") || parser.parseEqual() ||
      parser.parseAttribute(dimension, parser.getBuilder().getI64Type(),
                            "dimension", state.attributes) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
      parser.parseRegion(*state.addRegion()) || parser.parseColonType(type) ||
      parser.addTypesToList(type.getResults(), state.types) ||
      parser.resolveOperands(operands, type.getInputs(), parser.getNameLoc(),
                             state.operands));
}

std::optional<Dialect::ParseOpHook>
ChloDialect::getParseOperationHook(StringRef name) const {
  return ParseOpHook(name == "chlo.scan" ? parseScan : parseUnknownOp);
}

} // namespace weir::chlo
