//===- OpSyntax.cpp - Ops that an assembly format cannot describe ---------===//

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Syntax.h"

namespace weir {
namespace {

using Operands = SmallVector<OpAsmParser::UnresolvedOperand>;

/// Expands a short list of types to the op's function type.
using ExpandTypes =
    function_ref<FunctionType(ArrayRef<Type> written, size_t operandCount)>;

/// Reads the types after the colon, and gives `state` its operands and results.
ParseResult parseSignature(OpAsmParser &parser, OperationState &state,
                           const Operands &operands, ExpandTypes expand) {
  SMLoc location = parser.getCurrentLocation();
  SmallVector<Type> written, results;
  if (parser.parseTypeList(written) ||
      parser.parseOptionalArrowTypeList(results))
    return failure();
  auto type = dyn_cast<FunctionType>(written.front());
  if (!results.empty())
    type = parser.getBuilder().getFunctionType(written, results);
  else if (!type)
    type = expand(written, operands.size());
  state.addTypes(type.getResults());
  return parser.resolveOperands(operands, type.getInputs(), location,
                                state.operands);
}

/// The last type written is the result's, and that of all further operands.
FunctionType repeatLastType(ArrayRef<Type> written, size_t operandCount) {
  SmallVector<Type> inputs(written.drop_back());
  inputs.resize(operandCount, written.back());
  return FunctionType::get(written.back().getContext(), inputs, written.back());
}

ParseResult parseOperandsAndTypes(OpAsmParser &parser, OperationState &state,
                                  ExpandTypes expand) {
  Operands operands;
  return failure(parser.parseOperandList(operands) ||
                 parser.parseOptionalAttrDict(state.attributes) ||
                 parser.parseColon() ||
                 parseSignature(parser, state, operands, expand));
}

void printUpToTypes(OpAsmPrinter &printer, Operation *op) {
  if (op->getNumOperands() > 0)
    printer << ' ' << op->getOperands();
  printer.printOptionalAttrDict(op->getAttrs());
  printer << " : ";
}

} // namespace

ParseResult parsePlainOp(OpAsmParser &parser, OperationState &state) {
  return parseOperandsAndTypes(parser, state, repeatLastType);
}

void printPlainOp(OpAsmPrinter &printer, Operation *op) {
  printUpToTypes(printer, op);
  Type type = op->getResult(0).getType();
  if (isa<chlo::ChloDialect>(op->getDialect()))
    printer << op->getOperandTypes() << " -> " << type;
  else if (llvm::all_of(op->getOperandTypes(),
                        [&](Type t) { return t == type; }))
    printer << type;
  else
    printer.printFunctionalType(op);
}

ParseResult parseUnknownOp(OpAsmParser &parser, OperationState &state) {
  Operands operands;
  while (failed(parser.parseOptionalColon())) {
    OpAsmParser::UnresolvedOperand operand;
    if (parser.parseOptionalAttrDict(state.attributes))
      return failure();
    if (succeeded(parser.parseOptionalColon()))
      break;
    if (parser.parseOptionalOperand(operand).has_value())
      operands.push_back(operand);
    else if (failed(parser.parseOptionalLParen()) &&
             failed(parser.parseOptionalRParen()) && failed(skipTerm(parser)))
      return parser.emitError(parser.getNameLoc(), "is not supported");
  }
  auto expand = [&](ArrayRef<Type> written, size_t operandCount) {
    FunctionType type = repeatLastType(written, operandCount);
    return parser.getNumResults() > 0 ? type : type.clone(type.getInputs(), {});
  };
  return parseSignature(parser, state, operands, expand);
}

} // namespace weir

namespace weir::stablehlo {

ParseResult SelectOp::parse(OpAsmParser &parser, OperationState &state) {
  return parsePlainOp(parser, state);
}

void SelectOp::print(OpAsmPrinter &printer) {
  printUpToTypes(printer, *this);
  printer << getPred().getType() << ", " << getType();
}

ParseResult DotOp::parse(OpAsmParser &parser, OperationState &state) {
  Operands operands(2);
  return failure(parser.parseOperand(operands[0]) || parser.parseComma() ||
                 parser.parseOperand(operands[1]) ||
                 parseDotAttributes(parser, state.attributes) ||
                 parser.parseColon() ||
                 parseSignature(parser, state, operands, repeatLastType));
}

void DotOp::print(OpAsmPrinter &printer) { printPlainOp(printer, *this); }

ParseResult ComplexOp::parse(OpAsmParser &parser, OperationState &state) {
  auto expand = [&](ArrayRef<Type> written, size_t operandCount) {
    Type part = written.back();
    if (auto tensor = dyn_cast<RankedTensorType>(part))
      part = getPartType(tensor);
    return parser.getBuilder().getFunctionType(
        SmallVector<Type>(operandCount, part), written);
  };
  return parseOperandsAndTypes(parser, state, expand);
}

void ComplexOp::print(OpAsmPrinter &printer) {
  printUpToTypes(printer, *this);
  printer << getType();
}

// reduce

/// Reads `(%input init: %init), ...` into inputs, then initial values.
static ParseResult parseReduceOperands(OpAsmParser &parser,
                                       Operands &operands) {
  Operands inits;
  ParseResult result = parser.parseCommaSeparatedList([&] {
    return failure(
        parser.parseLParen() || parser.parseOperand(operands.emplace_back()) ||
        parser.parseKeyword("init") || parser.parseColon() ||
        parser.parseOperand(inits.emplace_back()) || parser.parseRParen());
  });
  operands.append(inits);
  return result;
}

/// Reads `reducer(%a0: type, %b0: type) (%a1: type, %b1: type) {...}`.
static ParseResult parseReducer(OpAsmParser &parser, Region &body) {
  if (parser.parseKeyword("reducer"))
    return failure();
  SmallVector<OpAsmParser::Argument> firsts, seconds;
  while (succeeded(parser.parseOptionalLParen())) {
    if (parser.parseArgument(firsts.emplace_back(), /*allowType=*/true) ||
        parser.parseComma() ||
        parser.parseArgument(seconds.emplace_back(), /*allowType=*/true) ||
        parser.parseRParen())
      return failure();
  }
  firsts.append(seconds);
  return parser.parseRegion(body, firsts);
}

/// Builds the body that `applies name` stands for.
static void buildAppliedBody(Region &body, OperationName name, Type scalar,
                             Location location) {
  OpBuilder builder(location.getContext());
  Block *block =
      builder.createBlock(&body, {}, {scalar, scalar}, {location, location});
  Operation *applied = builder.create(location, name.getIdentifier(),
                                      block->getArguments(), scalar);
  ReturnOp::create(builder, location, applied->getResults());
}

/// The op to print after `applies`. Null if that short form loses any of the
/// body.
static Operation *getAppliedOp(ReduceOp reduce) {
  Block &block = reduce.getBody().front();
  Operation *op = &block.front();
  bool isPlain =
      reduce.getInputs().size() == 1 && block.getOperations().size() == 2 &&
      op->getAttrs().empty() &&
      op->hasTrait<OpTrait::SameOperandsAndResultType>() &&
      llvm::equal(op->getOperands(), block.getArguments()) &&
      llvm::equal(op->getResults(), block.back().getOperands()) &&
      llvm::equal(op->getResultTypes(), reduce.getInitValues().getTypes());
  return isPlain ? op : nullptr;
}

ParseResult ReduceOp::parse(OpAsmParser &parser, OperationState &state) {
  Operands operands;
  if (parseReduceOperands(parser, operands))
    return failure();
  FailureOr<OperationName> applied = failure();
  if (succeeded(parser.parseOptionalKeyword("applies"))) {
    applied = parser.parseCustomOperationName();
    if (failed(applied))
      return failure();
  }
  DenseI64ArrayAttr dimensions;
  if (parser.parseKeyword("across") || parser.parseKeyword("dimensions") ||
      parser.parseEqual() ||
      parser.parseCustomAttributeWithFallback(dimensions) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColon() ||
      parseSignature(parser, state, operands, repeatLastType))
    return failure();
  state.addAttribute(getDimensionsAttrName(state.name), dimensions);

  Region &body = *state.addRegion();
  if (failed(applied)) {
    // Resolved anew after the body, for the reason given at `while`.
    SmallVector<Type> types(ValueRange(state.operands).getTypes());
    state.operands.clear();
    return failure(parseReducer(parser, body) ||
                   parser.resolveOperands(operands, types, parser.getNameLoc(),
                                          state.operands));
  }
  // The body has no text of its own, so it takes the op's location.
  std::optional<Location> location;
  if (parser.parseOptionalLocationSpecifier(location))
    return failure();
  state.location = location.value_or(state.location);
  buildAppliedBody(body, *applied, state.operands.back().getType(),
                   state.location);
  return success();
}

void ReduceOp::print(OpAsmPrinter &printer) {
  llvm::interleaveComma(llvm::zip(getInputs(), getInitValues()), printer,
                        [&](auto pair) {
                          auto [input, init] = pair;
                          printer << '(' << input << " init: " << init << ')';
                        });
  Operation *applied = getAppliedOp(*this);
  if (applied)
    printer << " applies " << applied->getName().getStringRef();
  printer << " across dimensions = [" << getDimensions() << ']';
  printer.printOptionalAttrDict((*this)->getAttrs(), {getDimensionsAttrName()});
  printer << " : ";
  printer.printFunctionalType(*this);
  if (applied)
    return;
  printer.printNewline();
  printer << " reducer";
  for (size_t i = 0, count = getInputs().size(); i < count; ++i) {
    printer << '(';
    printer.printRegionArgument(getBody().getArgument(i));
    printer << ", ";
    printer.printRegionArgument(getBody().getArgument(count + i));
    printer << ") ";
  }
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

// while

ParseResult WhileOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::Argument> carried;
  Operands inits;
  if (parser.parseAssignmentList(carried, inits) ||
      parser.parseOptionalColonTypeList(state.types))
    return failure();
  if (inits.size() != state.types.size())
    return parser.emitError(parser.getNameLoc())
           << "found " << state.types.size() << " types for " << inits.size()
           << " carried values";
  for (auto [argument, type] : llvm::zip(carried, state.types))
    argument.type = type;
  // Operands come last. A region that defined the name of an undefined one
  // would leave it dangling.
  return failure(parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
                 parser.parseKeyword("cond") ||
                 parser.parseRegion(*state.addRegion(), carried) ||
                 parser.parseKeyword("do") ||
                 parser.parseRegion(*state.addRegion(), carried) ||
                 parser.resolveOperands(inits, state.types, parser.getNameLoc(),
                                        state.operands));
}

// MLIR numbers the arguments of sibling regions alike, so one list of names
// serves both.
void WhileOp::print(OpAsmPrinter &printer) {
  printer << '(';
  llvm::interleaveComma(llvm::zip(getBody().getArguments(), getInits()),
                        printer, [&](auto pair) {
                          auto [argument, init] = pair;
                          printer << argument << " = " << init;
                        });
  printer << ')';
  if (!getInits().empty())
    printer << " : " << getResultTypes();
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs());
  printer.printNewline();
  printer << "cond ";
  printer.printRegion(getCond(), /*printEntryBlockArgs=*/false);
  printer << " do ";
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

} // namespace weir::stablehlo
