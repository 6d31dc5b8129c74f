//===- AttributeSyntax.cpp - Attributes inside ops' pretty syntax ---------===//

#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/Syntax.h"
#include "mlir/IR/DialectImplementation.h"

namespace weir {

using Delimiter = AsmParser::Delimiter;

Attribute parseOpaqueAttribute(DialectAsmParser &parser,
                               const Dialect &dialect) {
  Builder &builder = parser.getBuilder();
  return OpaqueAttr::get(builder.getStringAttr(dialect.getNamespace()),
                         parser.getFullSymbolSpec(), builder.getNoneType());
}

static bool skipToken(AsmParser &parser) {
  std::string text;
  StringAttr symbol;
  APInt number;
  return succeeded(parser.parseOptionalComma()) ||
         succeeded(parser.parseOptionalEqual()) ||
         succeeded(parser.parseOptionalColon()) ||
         succeeded(parser.parseOptionalQuestion()) ||
         succeeded(parser.parseOptionalKeywordOrString(&text)) ||
         succeeded(parser.parseOptionalSymbolName(symbol)) ||
         parser.parseOptionalInteger(number).has_value();
}

ParseResult skipTerm(AsmParser &parser) {
  int64_t depth = 0;
  do {
    if (!parser.parseOptionalLess() || !parser.parseOptionalLSquare() ||
        !parser.parseOptionalLBrace() || !parser.parseOptionalLParen())
      ++depth;
    else if (depth > 0 &&
             (!parser.parseOptionalGreater() ||
              !parser.parseOptionalRSquare() || !parser.parseOptionalRBrace() ||
              !parser.parseOptionalRParen()))
      --depth;
    else if (!skipToken(parser))
      return failure();
  } while (depth > 0);
  return success();
}

static ParseResult appendIntegers(AsmParser &parser,
                                  SmallVectorImpl<int64_t> &values) {
  return parser.parseCommaSeparatedList(Delimiter::Square, [&] {
    return parser.parseInteger(values.emplace_back());
  });
}

FailureOr<SmallVector<int64_t>> parseIntegers(AsmParser &parser) {
  SmallVector<int64_t> values;
  if (appendIntegers(parser, values))
    return failure();
  return values;
}

} // namespace weir

namespace weir::stablehlo {

ParseResult parseOperandsThenComma(OpAsmParser &parser,
                                   ParsedOperands &operands) {
  OpAsmParser::UnresolvedOperand operand;
  while (true) {
    OptionalParseResult parsed = parser.parseOptionalOperand(operand);
    if (!parsed.has_value())
      return success();
    if (*parsed || parser.parseComma())
      return failure();
    operands.push_back(operand);
  }
}

void printOperandsThenComma(OpAsmPrinter &printer, Operation *,
                            OperandRange operands) {
  if (!operands.empty())
    printer << operands << ',';
}

ParseResult parseFloatFormat(OpAsmParser &parser, IntegerAttr &exponentBits,
                             IntegerAttr &mantissaBits) {
  SMLoc location = parser.getCurrentLocation();
  StringRef text;
  int32_t exponent = 0, mantissa = 0;
  if (parser.parseKeyword(&text))
    return failure();
  if (!text.consume_front("e") || text.consumeInteger(10, exponent) ||
      !text.consume_front("m") || text.getAsInteger(10, mantissa))
    return parser.emitError(location, "expected a format such as e5m10");
  exponentBits = parser.getBuilder().getI32IntegerAttr(exponent);
  mantissaBits = parser.getBuilder().getI32IntegerAttr(mantissa);
  return success();
}

void printFloatFormat(OpAsmPrinter &printer, Operation *,
                      IntegerAttr exponentBits, IntegerAttr mantissaBits) {
  printer << 'e' << exponentBits.getInt() << 'm' << mantissaBits.getInt();
}

ParseResult parseRanges(OpAsmParser &parser, DenseI64ArrayAttr &starts,
                        DenseI64ArrayAttr &limits, DenseI64ArrayAttr &strides) {
  SmallVector<int64_t> start, limit, stride;
  auto parseRange = [&]() -> ParseResult {
    if (parser.parseInteger(start.emplace_back()) || parser.parseColon() ||
        parser.parseInteger(limit.emplace_back()))
      return failure();
    stride.push_back(1);
    return failure(succeeded(parser.parseOptionalColon()) &&
                   parser.parseInteger(stride.back()));
  };
  if (parser.parseCommaSeparatedList(Delimiter::Square, parseRange))
    return failure();
  starts = parser.getBuilder().getDenseI64ArrayAttr(start);
  limits = parser.getBuilder().getDenseI64ArrayAttr(limit);
  strides = parser.getBuilder().getDenseI64ArrayAttr(stride);
  return success();
}

void printRanges(OpAsmPrinter &printer, Operation *, ArrayRef<int64_t> starts,
                 ArrayRef<int64_t> limits, ArrayRef<int64_t> strides) {
  printer << '[';
  llvm::interleaveComma(llvm::seq(starts.size()), printer, [&](size_t d) {
    printer << starts[d] << ':' << limits[d];
    if (strides[d] != 1)
      printer << ':' << strides[d];
  });
  printer << ']';
}

// dot_general

ParseResult parseDotAlgorithm(AsmParser &parser, Attribute &algorithm) {
  NamedAttrList fields;
  auto parseField = [&]() -> ParseResult {
    StringRef key;
    Attribute value;
    if (parser.parseKeyword(&key) || parser.parseEqual() ||
        parser.parseAttribute(value))
      return failure();
    fields.set(key, value);
    return success();
  };
  if (parser.parseCommaSeparatedList(Delimiter::LessGreater, parseField))
    return failure();
  algorithm = fields.getDictionary(parser.getContext());
  return success();
}

ParseResult parseDotAttributes(OpAsmParser &parser, NamedAttrList &attributes) {
  SmallVector<StringRef> precisions;
  auto parsePrecision = [&]() -> ParseResult {
    if (succeeded(parser.parseOptionalKeyword(&precisions.emplace_back(),
                                              {"DEFAULT", "HIGH", "HIGHEST"})))
      return success();
    return parser.emitError(parser.getCurrentLocation(),
                            "expected DEFAULT, HIGH or HIGHEST");
  };
  Attribute algorithm;
  while (succeeded(parser.parseOptionalComma())) {
    StringRef key;
    if (parser.parseOptionalKeyword(&key, {"precision", "algorithm"}) ||
        parser.parseOptionalEqual())
      return parser.emitError(parser.getCurrentLocation(),
                              "expected a precision or an algorithm");
    if (key == "algorithm"
            ? parseDotAlgorithm(parser, algorithm)
            : parser.parseCommaSeparatedList(Delimiter::Square, parsePrecision))
      return failure();
  }
  if (algorithm)
    attributes.set("algorithm", algorithm);
  if (!precisions.empty())
    attributes.set("precision_config",
                   parser.getBuilder().getStrArrayAttr(precisions));
  return parser.parseOptionalAttrDict(attributes);
}

ParseResult parseDotDimensions(OpAsmParser &parser,
                               DotDimensionNumbersAttr &dims,
                               NamedAttrList &attributes) {
  SmallVector<int64_t> lhsBatch, rhsBatch, lhsContracted, rhsContracted;
  auto parsePair = [&](auto &lhs, auto &rhs) -> ParseResult {
    return failure(parser.parseEqual() || appendIntegers(parser, lhs) ||
                   parser.parseKeyword("x") || appendIntegers(parser, rhs));
  };
  if (succeeded(parser.parseOptionalKeyword("batching_dims")) &&
      (parsePair(lhsBatch, rhsBatch) || parser.parseComma()))
    return failure();
  if (parser.parseKeyword("contracting_dims") ||
      parsePair(lhsContracted, rhsContracted))
    return failure();
  dims = DotDimensionNumbersAttr::get(parser.getContext(), lhsBatch, rhsBatch,
                                      lhsContracted, rhsContracted);
  return parseDotAttributes(parser, attributes);
}

void printDotDimensions(OpAsmPrinter &printer, Operation *,
                        DotDimensionNumbersAttr dims,
                        DictionaryAttr attributes) {
  auto printPair = [&](StringRef key, auto lhs, auto rhs) {
    printer << key << " = [" << lhs << "] x [" << rhs << ']';
  };
  if (!dims.getLhsBatchingDimensions().empty()) {
    printPair("batching_dims", dims.getLhsBatchingDimensions(),
              dims.getRhsBatchingDimensions());
    printer << ", ";
  }
  printPair("contracting_dims", dims.getLhsContractingDimensions(),
            dims.getRhsContractingDimensions());
  printer.printOptionalAttrDict(attributes.getValue(),
                                {"dot_dimension_numbers"});
}

// convolution

namespace {

/// Where the dimensions of one of a convolution's tensors are: two that are
/// written as letters, and spatial ones that are written as numbers.
struct Layout {
  StringRef firstLetter, secondLetter;
  int64_t first = 0, second = 0;
  SmallVector<int64_t> spatial;

  ParseResult parse(AsmParser &parser);
  void print(AsmPrinter &printer) const;
};

ParseResult Layout::parse(AsmParser &parser) {
  SMLoc location = parser.getCurrentLocation();
  SmallVector<std::string> labels;
  auto parseLabel = [&]() -> ParseResult {
    int64_t number = 0;
    if (succeeded(parser.parseOptionalKeywordOrString(&labels.emplace_back())))
      return success();
    ParseResult parsed = parser.parseInteger(number);
    labels.back() = std::to_string(number);
    return parsed;
  };
  if (parser.parseCommaSeparatedList(Delimiter::Square, parseLabel))
    return failure();

  bool complete = true;
  auto find = [&](StringRef label) {
    complete &= llvm::is_contained(labels, label);
    return llvm::find(labels, label) - labels.begin();
  };
  first = find(firstLetter);
  second = find(secondLetter);
  for (size_t i = 0; i + 2 < labels.size(); ++i)
    spatial.push_back(find(std::to_string(i)));
  if (!complete)
    return parser.emitError(location, "expected one each of ")
           << firstLetter << ", " << secondLetter << " and the numbers from 0";
  return success();
}

void Layout::print(AsmPrinter &printer) const {
  auto rank = static_cast<int64_t>(spatial.size()) + 2;
  printer << '[';
  llvm::interleaveComma(llvm::seq(rank), printer, [&](int64_t d) {
    if (d == first || d == second)
      printer << (d == first ? firstLetter : secondLetter);
    else
      printer << llvm::find(spatial, d) - spatial.begin();
  });
  printer << ']';
}

} // namespace

ParseResult parseConvDimensions(AsmParser &parser,
                                ConvDimensionNumbersAttr &dims) {
  Layout input{"b", "f"}, kernel{"i", "o"}, output{"b", "f"};
  if (input.parse(parser) || parser.parseKeyword("x") || kernel.parse(parser) ||
      parser.parseArrow() || output.parse(parser))
    return failure();
  dims = ConvDimensionNumbersAttr::get(
      parser.getContext(), input.first, input.second, input.spatial,
      kernel.first, kernel.second, kernel.spatial, output.first, output.second,
      output.spatial);
  return success();
}

void printConvDimensions(AsmPrinter &printer, Operation *,
                         ConvDimensionNumbersAttr dims) {
  Layout{"b", "f", dims.getInputBatchDimension(),
         dims.getInputFeatureDimension(),
         llvm::to_vector(dims.getInputSpatialDimensions())}
      .print(printer);
  printer << 'x';
  Layout{"i", "o", dims.getKernelInputFeatureDimension(),
         dims.getKernelOutputFeatureDimension(),
         llvm::to_vector(dims.getKernelSpatialDimensions())}
      .print(printer);
  printer << "->";
  Layout{"b", "f", dims.getOutputBatchDimension(),
         dims.getOutputFeatureDimension(),
         llvm::to_vector(dims.getOutputSpatialDimensions())}
      .print(printer);
}

Attribute ConvDimensionNumbersAttr::parse(AsmParser &parser, Type) {
  ConvDimensionNumbersAttr dims;
  if (parser.parseLess() || parseConvDimensions(parser, dims) ||
      parser.parseGreater())
    return {};
  return dims;
}

void ConvDimensionNumbersAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printConvDimensions(printer, nullptr, *this);
  printer << '>';
}

static ParseResult parsePadding(AsmParser &parser,
                                DenseIntElementsAttr &padding) {
  Shape low, high;
  auto parsePair = [&]() -> ParseResult {
    return failure(
        parser.parseLSquare() || parser.parseInteger(low.emplace_back()) ||
        parser.parseComma() || parser.parseInteger(high.emplace_back()) ||
        parser.parseRSquare());
  };
  if (parser.parseCommaSeparatedList(Delimiter::Square, parsePair))
    return failure();
  padding = getPaddingAttr(parser.getContext(), low, high);
  return success();
}

ParseResult parseWindow(OpAsmParser &parser, DenseI64ArrayAttr &strides,
                        DenseIntElementsAttr &padding,
                        DenseI64ArrayAttr &lhsDilation,
                        DenseI64ArrayAttr &rhsDilation,
                        DenseBoolArrayAttr &reversal) {
  return parser.parseCommaSeparatedList(
      Delimiter::Braces, [&]() -> ParseResult {
        SMLoc location = parser.getCurrentLocation();
        StringRef key;
        if (parser.parseKeyword(&key) || parser.parseEqual())
          return failure();
        if (key == "stride")
          return parser.parseCustomAttributeWithFallback(strides);
        if (key == "pad")
          return parsePadding(parser, padding);
        if (key == "lhs_dilate")
          return parser.parseCustomAttributeWithFallback(lhsDilation);
        if (key == "rhs_dilate")
          return parser.parseCustomAttributeWithFallback(rhsDilation);
        if (key != "reverse")
          return parser.emitError(location, "has no window attribute ") << key;
        // Flags are written as words or as numbers, and both read as integers.
        SmallVector<int64_t> flags;
        ParseResult parsed = appendIntegers(parser, flags);
        reversal = parser.getBuilder().getDenseBoolArrayAttr(
            SmallVector<bool>(flags.begin(), flags.end()));
        return parsed;
      });
}

void printWindow(OpAsmPrinter &printer, Operation *, DenseI64ArrayAttr strides,
                 DenseIntElementsAttr padding, DenseI64ArrayAttr lhsDilation,
                 DenseI64ArrayAttr rhsDilation, DenseBoolArrayAttr reversal) {
  llvm::ListSeparator comma;
  auto printArray = [&](StringRef key, auto array) {
    if (!array)
      return;
    printer << StringRef(comma) << key << " = ";
    array.print(printer);
  };
  printer << '{';
  printArray("stride", strides);
  if (padding) {
    auto values = llvm::to_vector(padding.getValues<int64_t>());
    printer << StringRef(comma) << "pad = [";
    llvm::interleaveComma(llvm::seq(values.size() / 2), printer, [&](size_t d) {
      printer << '[' << ArrayRef(values).slice(2 * d, 2) << ']';
    });
    printer << ']';
  }
  printArray("lhs_dilate", lhsDilation);
  printArray("rhs_dilate", rhsDilation);
  printArray("reverse", reversal);
  printer << '}';
}

} // namespace weir::stablehlo
