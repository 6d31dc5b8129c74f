//===- ChloCompoundOps.td - CHLO beyond the core --------------------------===//
// The import passes and `decompose` rewrite these ops into core ops, so no
// later pass knows of them.

include "compiler/Dialects/Chlo/ChloBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"

def AcosOp : Chlo_UnaryOp<"acos", InexactTensor>;
def AcoshOp : Chlo_UnaryOp<"acosh", InexactTensor>;
def AsinOp : Chlo_UnaryOp<"asin", InexactTensor>;
def AsinhOp : Chlo_UnaryOp<"asinh", InexactTensor>;
def AtanOp : Chlo_UnaryOp<"atan", InexactTensor>;
def AtanhOp : Chlo_UnaryOp<"atanh", InexactTensor>;
def BesselI1eOp : Chlo_UnaryOp<"bessel_i1e", FloatTensor>;
def ConjOp : Chlo_UnaryOp<"conj", InexactTensor>;
def CoshOp : Chlo_UnaryOp<"cosh", InexactTensor>;
def DigammaOp : Chlo_UnaryOp<"digamma", FloatTensor>;
def ErfInvOp : Chlo_UnaryOp<"erf_inv", FloatTensor>;
def LgammaOp : Chlo_UnaryOp<"lgamma", FloatTensor>;
def SinhOp : Chlo_UnaryOp<"sinh", InexactTensor>;
def SquareOp : Chlo_UnaryOp<"square", NumberTensor>;
def TanOp : Chlo_UnaryOp<"tan", InexactTensor>;

class Chlo_BinaryOp<string mnemonic, Type type>
    : BinaryOp<Chlo_Dialect, mnemonic, type>;
def MulhiOp : Chlo_BinaryOp<"mulhi", IntTensor>;
def NextAfterOp : Chlo_BinaryOp<"next_after", FloatTensor>;
def PolygammaOp : Chlo_BinaryOp<"polygamma", FloatTensor>;
def ZetaOp : Chlo_BinaryOp<"zeta", FloatTensor>;

class Chlo_PredicateOp<string mnemonic>
    : PlainOp<Chlo_Dialect, mnemonic, [Elementwise]> {
  let arguments = (ins FloatTensor:$operand);
  let results = (outs BoolTensor:$result);
}
def IsInfOp : Chlo_PredicateOp<"is_inf">;
def IsNegInfOp : Chlo_PredicateOp<"is_neg_inf">;
def IsPosInfOp : Chlo_PredicateOp<"is_pos_inf">;

def ConstantOp : Chlo_Op<"constant", [AllTypesMatch<["value", "result"]>]> {
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
}

def ConstantLikeOp : Chlo_Op<"constant_like", [SameOperandsAndResultShape]> {
  let arguments = (ins TypedAttrInterface:$value, Tensor:$operand);
  let results = (outs StaticShapeTensorOf<[AnyInteger, AnyFloat]>:$result);
}

// `resolve-shapes` rewrites `broadcast_NAME` to `NAME`, whose rules then apply.
class Chlo_BroadcastOp<string name> : Chlo_Op<"broadcast_" # name> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs,
                       OptionalAttr<IntsAttr>:$broadcast_dimensions);
  let assemblyFormat = Typed<"operands">.format;
}
foreach name = ["add", "and", "atan2", "complex", "divide", "maximum",
                "minimum", "multiply", "next_after", "or", "polygamma", "power",
                "remainder", "shift_left", "shift_right_arithmetic",
                "shift_right_logical", "subtract", "xor", "zeta"] in
  def Chlo_Broadcast_ # name : Chlo_BroadcastOp<name>;
def BroadcastCompareOp : Chlo_BroadcastOp<"compare"> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs,
      OptionalAttr<IntsAttr>:$broadcast_dimensions,
      AnyAttr:$comparison_direction, OptionalAttr<AnyAttr>:$compare_type);
}
def BroadcastSelectOp : Chlo_BroadcastOp<"select"> {
  let arguments = (ins BoolTensor:$pred, Tensor:$on_true, Tensor:$on_false);
}
