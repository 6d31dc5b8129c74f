//===- Constraints.td - Operands and attributes of StableHLO and CHLO -----===//

#ifndef WEIR_IMPORT_CONSTRAINTS_TD
#define WEIR_IMPORT_CONSTRAINTS_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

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

#endif // WEIR_IMPORT_CONSTRAINTS_TD
