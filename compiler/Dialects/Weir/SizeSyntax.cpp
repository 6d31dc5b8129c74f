//===- SizeSyntax.cpp - Sizes as text, for people and in the IR -----------===//

#include "compiler/Dialects/Weir/SizeStorage.h"
#include "compiler/Dialects/Weir/WeirOps.h"

namespace weir {
namespace {

using enum Size::Kind;

/// With `isExact`, the text can be parsed again.
std::string describe(Size size, bool isExact) {
  auto at = [&](size_t i) { return describe(size.getOperands()[i], isExact); };
  StringRef times = isExact ? " * " : "*";
  std::string text;
  llvm::raw_string_ostream out(text);
  switch (Size::Kind kind = size.getKind()) {
  case Constant:
    out << size.getConstant();
    break;
  case Dimension:
    if (!isExact)
      return size.getName().str();
    out << '"';
    llvm::printEscapedString(size.getName(), out);
    out << "\"[" << size.getSlot() << "](" << size.getMin() << ", "
        << size.getMax() << ")";
    break;
  case Sum: {
    auto addSign = [&](int64_t number) {
      out << (text.empty() ? (number < 0 ? "-" : "")
                           : (number < 0 ? " - " : " + "));
    };
    for (auto [i, factor] : llvm::enumerate(size.getCoefficients())) {
      addSign(factor);
      if (std::abs(factor) != 1)
        out << std::abs(factor) << times;
      out << at(i);
    }
    if (int64_t constant = size.getConstant()) {
      addSign(constant);
      out << std::abs(constant);
    }
    break;
  }
  case Product:
    for (size_t i = 0; i < size.getOperands().size(); ++i)
      out << (i == 0 ? "" : times) << at(i);
    break;
  default:
    out << (kind == Quotient ? "floordiv("
            : kind == Min    ? "min("
                             : "max(")
        << at(0) << ", " << at(1) << ")";
  }
  return text;
}

ParseResult parseSum(AsmParser &parser, Size &sum);

ParseResult parseFactor(AsmParser &parser, Size &size) {
  std::string name;
  int64_t number = 0, low = 0, high = 0;
  if (OptionalParseResult parsed = parser.parseOptionalInteger(number);
      parsed.has_value()) {
    size = number;
    return *parsed;
  }
  if (succeeded(parser.parseOptionalString(&name))) {
    if (parser.parseLSquare() || parser.parseInteger(number) ||
        parser.parseRSquare() || parser.parseLParen() ||
        parser.parseInteger(low) || parser.parseComma() ||
        parser.parseInteger(high) || parser.parseRParen())
      return failure();
    if (!llvm::isUInt<31>(low) || !llvm::isUInt<31>(high) || low > high)
      return parser.emitError(parser.getNameLoc(), "expected a range of sizes");
    size = Size::getDimension(parser.getContext(), name, number, low, high);
    return success();
  }
  StringRef function;
  Size a, b;
  if (parser.parseOptionalKeyword(&function, {"floordiv", "min", "max"}))
    return parser.emitError(parser.getCurrentLocation(), "expected a size");
  if (parser.parseLParen() || parseSum(parser, a) || parser.parseComma() ||
      parseSum(parser, b) || parser.parseRParen())
    return failure();
  size = function == "min"   ? min(a, b)
         : function == "max" ? max(a, b)
                             : divideFloor(a, b);
  return success();
}

ParseResult parseSum(AsmParser &parser, Size &sum) {
  bool isNegative = succeeded(parser.parseOptionalMinus());
  do {
    Size term = isNegative ? -1 : 1, factor;
    do {
      if (parseFactor(parser, factor))
        return failure();
      if (term.getCost() * factor.getCost() > kMaxSizeCost)
        return parser.emitError(parser.getNameLoc(), "the size is too long");
      term = term * factor;
    } while (succeeded(parser.parseOptionalStar()));
    sum = sum + term;
    isNegative = succeeded(parser.parseOptionalMinus());
  } while (isNegative || succeeded(parser.parseOptionalPlus()));
  return success();
}

} // namespace

std::string Size::str() const { return describe(*this, /*isExact=*/false); }

void WeirDialect::addSizeAttr() { addAttributes<SizeAttr>(); }

Attribute WeirDialect::parseAttribute(DialectAsmParser &parser, Type) const {
  Size size;
  if (parser.parseKeyword("size") || parser.parseLess() ||
      parseSum(parser, size) || parser.parseGreater())
    return {};
  return size.toAttribute(getContext());
}

void WeirDialect::printAttribute(Attribute size,
                                 DialectAsmPrinter &printer) const {
  printer << "size<" << describe(Size(size), /*isExact=*/true) << ">";
}

} // namespace weir
