//===- Constraints.td - What StableHLO's and CHLO's ops share -------------===//

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Any integer but i1, which StableHLO treats as a boolean.
def WideInteger : Type<And<[AnyInteger.predicate, Neg<I1.predicate>]>,
                       "integer">;

def Tensor : StaticShapeTensorOf<[AnyInteger, AnyFloat, AnyComplex]>;
def BoolTensor : StaticShapeTensorOf<[I1]>;
def IntTensor : StaticShapeTensorOf<[WideInteger]>;
def BitsTensor : StaticShapeTensorOf<[AnyInteger]>;
def FloatTensor : StaticShapeTensorOf<[AnyFloat]>;
def ComplexTensor : StaticShapeTensorOf<[AnyComplex]>;
def InexactTensor : StaticShapeTensorOf<[AnyFloat, AnyComplex]>;
def NumberTensor : StaticShapeTensorOf<[WideInteger, AnyFloat, AnyComplex]>;
def ScalarTensor : 0DTensorOf<[AnyInteger, AnyFloat, AnyComplex]>;
def IntScalarTensor : 0DTensorOf<[WideInteger]>;
def TensorOrTuple : AnyTypeOf<[Tensor, AnyTuple]>;

// An i64 attribute whose getter is signed, as shapes are.
def IntAttr : TypedSignlessIntegerAttrBase<I64, "int64_t", "64-bit integer"> {
  let convertFromStorage = "$_self.getInt()";
}
defvar IntsAttr = DenseI64ArrayAttr;
def FlagAttr : DefaultValuedOptionalAttr<BoolAttr, "false">;

// An op with no side effects, and with one tensor as its result by default.
class TensorOp<Dialect dialect, string mnemonic, list<Trait> traits>
    : Op<dialect, mnemonic, traits # [Pure]> {
  let results = (outs Tensor:$result);
}

// An op that is written as its operands and types; see `parsePlainOp`.
class PlainOp<Dialect dialect, string mnemonic, list<Trait> traits>
    : TensorOp<dialect, mnemonic, traits> {
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = [{
    ParseResult $cppClass::parse(OpAsmParser &parser, OperationState &state) {
      return parsePlainOp(parser, state);
    }
    void $cppClass::print(OpAsmPrinter &printer) {
      printPlainOp(printer, *this);
    }
  }];
}

class UnaryOp<Dialect dialect, string mnemonic, Type type>
    : PlainOp<dialect, mnemonic, [Elementwise, SameOperandsAndResultType]> {
  let arguments = (ins type:$operand);
  let results = (outs type:$result);
}

class BinaryOp<Dialect dialect, string mnemonic, Type type>
    : UnaryOp<dialect, mnemonic, type> {
  let arguments = (ins type:$lhs, type:$rhs);
}

// An assembly format that ends in the op's function type.
class Typed<string start> {
  string format = start # " attr-dict `:` functional-type(operands, results)";
}
