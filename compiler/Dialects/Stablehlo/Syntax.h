//===- Syntax.h - Pieces of StableHLO's and CHLO's pretty syntax ----------===//
// A pair `parseX` and `printX` is `custom<X>` in an op's assembly format.

#pragma once

#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "mlir/IR/Builders.h"

namespace weir {

using ParsedOperands = SmallVectorImpl<OpAsmParser::UnresolvedOperand>;

/// Reads `%a, %b {attributes} : types`. The types are one type that all values
/// have, a function type, or `type, type -> type`.
ParseResult parsePlainOp(OpAsmParser &parser, OperationState &state);
/// Prints `type, type -> type` for CHLO. For StableHLO, prints one type if all
/// are equal, and otherwise a function type.
void printPlainOp(OpAsmPrinter &printer, Operation *op);

/// Reads the operands, attribute dictionary and types of an op whose syntax is
/// not known, and skips what lies between them.
ParseResult parseUnknownOp(OpAsmParser &parser, OperationState &state);
Attribute parseOpaqueAttribute(DialectAsmParser &parser,
                               const Dialect &dialect);
/// Skips one token, or a pair of brackets with all that is inside.
ParseResult skipTerm(AsmParser &parser);

/// `[1, 2]`
FailureOr<SmallVector<int64_t>> parseIntegers(AsmParser &parser);

namespace stablehlo {

/// `%a, %b,`
ParseResult parseOperandsThenComma(OpAsmParser &parser,
                                   ParsedOperands &operands);
void printOperandsThenComma(OpAsmPrinter &printer, Operation *,
                            OperandRange operands);

/// `e5m10`
ParseResult parseFloatFormat(OpAsmParser &parser, IntegerAttr &exponentBits,
                             IntegerAttr &mantissaBits);
void printFloatFormat(OpAsmPrinter &printer, Operation *,
                      IntegerAttr exponentBits, IntegerAttr mantissaBits);

/// `[0:4, 1:9:2]`
ParseResult parseRanges(OpAsmParser &parser, DenseI64ArrayAttr &starts,
                        DenseI64ArrayAttr &limits, DenseI64ArrayAttr &strides);
void printRanges(OpAsmPrinter &printer, Operation *, ArrayRef<int64_t> starts,
                 ArrayRef<int64_t> limits, ArrayRef<int64_t> strides);

/// `<lhs_precision_type = tf32, ...>`, as a dictionary.
ParseResult parseDotAlgorithm(AsmParser &parser, Attribute &algorithm);
/// `, precision = [HIGH, HIGH], algorithm = <...> {attributes}`, each optional.
/// The first two become the attributes `precision_config` and `algorithm`.
ParseResult parseDotAttributes(OpAsmParser &parser, NamedAttrList &attributes);

/// `batching_dims = [0] x [0], contracting_dims = [2] x [1]`, and then what
/// `parseDotAttributes` reads.
ParseResult parseDotDimensions(OpAsmParser &parser,
                               DotDimensionNumbersAttr &dims,
                               NamedAttrList &attributes);
void printDotDimensions(OpAsmPrinter &printer, Operation *,
                        DotDimensionNumbersAttr dims,
                        DictionaryAttr attributes);

/// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`
ParseResult parseConvDimensions(AsmParser &parser,
                                ConvDimensionNumbersAttr &dims);
void printConvDimensions(AsmPrinter &printer, Operation *,
                         ConvDimensionNumbersAttr dims);

/// `{stride = [2], pad = [[1, 1]], lhs_dilate = [1], rhs_dilate = [1],
/// reverse = [false]}`, each optional.
ParseResult parseWindow(OpAsmParser &parser, DenseI64ArrayAttr &strides,
                        DenseIntElementsAttr &padding,
                        DenseI64ArrayAttr &lhsDilation,
                        DenseI64ArrayAttr &rhsDilation,
                        DenseBoolArrayAttr &reversal);
void printWindow(OpAsmPrinter &printer, Operation *, DenseI64ArrayAttr strides,
                 DenseIntElementsAttr padding, DenseI64ArrayAttr lhsDilation,
                 DenseI64ArrayAttr rhsDilation, DenseBoolArrayAttr reversal);

} // namespace stablehlo
} // namespace weir
