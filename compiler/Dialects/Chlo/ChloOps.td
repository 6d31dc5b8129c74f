//===- ChloOps.td - The CHLO ops in the core ------------------------------===//
// These ops have kernels, since their decompositions would be much slower.

include "compiler/Dialects/Chlo/ChloBase.td"

def ErfOp : Chlo_UnaryOp<"erf", FloatTensor>;
def ErfcOp : Chlo_UnaryOp<"erfc", FloatTensor>;

def TopKOp : Chlo_Op<"top_k"> {
  let description = [{
    The `k` greatest elements along the last dimension, in total order and
    greatest first. Of equal elements, the one with the lower index is first.
    V1: the operand has a last dimension, of at least `k` elements.
    V2: the results have `k` there: the elements, and their indices as i32.
  }];
  let arguments = (ins StaticShapeTensorOf<[AnyInteger, AnyFloat]>:$operand,
                       IntAttr:$k);
  let results = (outs Tensor:$values, Tensor:$indices);
  let assemblyFormat = [{
    `(` $operand `,` `k` `=` $k `)` attr-dict `:` type($operand) `->`
    `(` type($values) `,` type($indices) `)`
  }];
  let hasVerifier = 1;
}
