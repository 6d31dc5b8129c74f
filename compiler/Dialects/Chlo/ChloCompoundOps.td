//===- ChloCompoundOps.td - CHLO beyond the core --------------------------===//
// Import rewrites these ops into the core, so no other stage knows of them.

#ifndef WEIR_IMPORT_CHLOCOMPOUNDOPS_TD
#define WEIR_IMPORT_CHLOCOMPOUNDOPS_TD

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
    : Chlo_ElementwiseOp<mnemonic, [SameOperandsAndResultType]> {
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
}
def MulhiOp : Chlo_BinaryOp<"mulhi", IntTensor>;
def NextAfterOp : Chlo_BinaryOp<"next_after", FloatTensor>;
def PolygammaOp : Chlo_BinaryOp<"polygamma", FloatTensor>;
def ZetaOp : Chlo_BinaryOp<"zeta", FloatTensor>;

class Chlo_PredicateOp<string mnemonic> : Chlo_ElementwiseOp<mnemonic> {
  let arguments = (ins FloatTensor:$operand);
  let results = (outs BoolTensor:$result);
}
def IsInfOp : Chlo_PredicateOp<"is_inf">;
def IsNegInfOp : Chlo_PredicateOp<"is_neg_inf">;
def IsPosInfOp : Chlo_PredicateOp<"is_pos_inf">;

def ConstantOp : Chlo_Op<"constant", [AllTypesMatch<["value", "result"]>]> {
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Tensor:$result);
  let assemblyFormat = "attr-dict $value";
}

def ConstantLikeOp : Chlo_Op<"constant_like", [SameOperandsAndResultShape]> {
  let arguments = (ins TypedAttrInterface:$value, Tensor:$operand);
  let results = (outs StaticShapeTensorOf<[AnyInteger, AnyFloat]>:$result);
}

// Each is rewritten to the op of the rest of its name, whose rules apply.
class Chlo_BroadcastOp<string name> : Chlo_Op<"broadcast_" # name> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs,
                       OptionalAttr<IntsAttr>:$broadcast_dimensions);
  let results = (outs Tensor:$result);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
}
def BroadcastAddOp : Chlo_BroadcastOp<"add">;
def BroadcastAndOp : Chlo_BroadcastOp<"and">;
def BroadcastAtan2Op : Chlo_BroadcastOp<"atan2">;
def BroadcastComplexOp : Chlo_BroadcastOp<"complex">;
def BroadcastDivideOp : Chlo_BroadcastOp<"divide">;
def BroadcastMaximumOp : Chlo_BroadcastOp<"maximum">;
def BroadcastMinimumOp : Chlo_BroadcastOp<"minimum">;
def BroadcastMultiplyOp : Chlo_BroadcastOp<"multiply">;
def BroadcastNextAfterOp : Chlo_BroadcastOp<"next_after">;
def BroadcastOrOp : Chlo_BroadcastOp<"or">;
def BroadcastPolygammaOp : Chlo_BroadcastOp<"polygamma">;
def BroadcastPowerOp : Chlo_BroadcastOp<"power">;
def BroadcastRemainderOp : Chlo_BroadcastOp<"remainder">;
def BroadcastShiftLeftOp : Chlo_BroadcastOp<"shift_left">;
def BroadcastShiftRightArithmeticOp
    : Chlo_BroadcastOp<"shift_right_arithmetic">;
def BroadcastShiftRightLogicalOp
    : Chlo_BroadcastOp<"shift_right_logical">;
def BroadcastSubtractOp : Chlo_BroadcastOp<"subtract">;
def BroadcastXorOp : Chlo_BroadcastOp<"xor">;
def BroadcastZetaOp : Chlo_BroadcastOp<"zeta">;
def BroadcastCompareOp : Chlo_BroadcastOp<"compare"> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs,
      OptionalAttr<IntsAttr>:$broadcast_dimensions,
      AnyAttr:$comparison_direction, OptionalAttr<AnyAttr>:$compare_type);
}
def BroadcastSelectOp : Chlo_BroadcastOp<"select"> {
  let arguments = (ins BoolTensor:$pred, Tensor:$on_true, Tensor:$on_false);
}

#endif // WEIR_IMPORT_CHLOCOMPOUNDOPS_TD
