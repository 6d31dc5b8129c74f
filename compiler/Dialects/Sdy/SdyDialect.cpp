//===- SdyDialect.cpp - Shardy's annotations ------------------------------===//

#include "compiler/Dialects/Sdy/SdyDialect.h"

#include "compiler/Dialects/Stablehlo/Syntax.h"

MLIR_DEFINE_EXPLICIT_TYPE_ID(weir::sdy::SdyDialect)

namespace weir::sdy {

SdyDialect::SdyDialect(MLIRContext *context)
    : Dialect(getDialectNamespace(), context, TypeID::get<SdyDialect>()) {
  allowUnknownOperations();
}

Attribute SdyDialect::parseAttribute(DialectAsmParser &parser, Type) const {
  return parseOpaqueAttribute(parser, *this);
}

/// Keeps the text of one pair of brackets, and perhaps of what follows it up to
/// the next token, as the attribute `name`.
static ParseResult parseText(OpAsmParser &parser, OperationState &state,
                             StringRef name) {
  const char *begin = parser.getCurrentLocation().getPointer();
  if (skipTerm(parser))
    return parser.emitError(parser.getCurrentLocation(), "expected a sharding");
  StringRef text(begin, parser.getCurrentLocation().getPointer() - begin);
  state.attributes.set(name, parser.getBuilder().getStringAttr(text.rtrim()));
  return success();
}

/// `@name = <...>`
static ParseResult parseMesh(OpAsmParser &parser, OperationState &state) {
  StringAttr name;
  return failure(parser.parseSymbolName(name, "sym_name", state.attributes) ||
                 parser.parseEqual() || parseText(parser, state, "mesh") ||
                 parser.parseOptionalAttrDict(state.attributes));
}

/// `%a <...> : type`
static ParseResult parseConstraint(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand operand;
  Type type;
  return failure(
      parser.parseOperand(operand) || parseText(parser, state, "sharding") ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type) || parser.addTypeToList(type, state.types) ||
      parser.resolveOperand(operand, type, state.operands));
}

/// `(%a) in_shardings=[...] ... (%b: type) {...} : function type`
static ParseResult parseManualComputation(OpAsmParser &parser,
                                          OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  if (parser.parseOperandList(operands, AsmParser::Delimiter::Paren))
    return failure();
  StringRef key;
  while (succeeded(parser.parseOptionalKeyword(&key)))
    if (parser.parseEqual() || parseText(parser, state, key))
      return failure();
  SmallVector<OpAsmParser::Argument> arguments;
  FunctionType type;
  if (parser.parseArgumentList(arguments, AsmParser::Delimiter::Paren,
                               /*allowType=*/true) ||
      parser.parseRegion(*state.addRegion(), arguments) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type))
    return failure();
  state.addTypes(type.getResults());
  return parser.resolveOperands(operands, type.getInputs(), parser.getNameLoc(),
                                state.operands);
}

/// `%a, %b : type, type`
static ParseResult parseReturn(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  return failure(parser.parseOperandList(operands) ||
                 parser.parseOptionalColonTypeList(types) ||
                 parser.resolveOperands(operands, types, parser.getNameLoc(),
                                        state.operands));
}

std::optional<Dialect::ParseOpHook>
SdyDialect::getParseOperationHook(StringRef name) const {
  if (name == "sdy.mesh")
    return ParseOpHook(parseMesh);
  if (name == "sdy.manual_computation")
    return ParseOpHook(parseManualComputation);
  if (name == "sdy.sharding_constraint" || name == "sdy.reshard")
    return ParseOpHook(parseConstraint);
  if (name == "sdy.return")
    return ParseOpHook(parseReturn);
  return ParseOpHook(parseUnknownOp);
}

} // namespace weir::sdy
