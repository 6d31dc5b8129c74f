//===- Experts.td - Products in which each row picks its matrix -----------===//

include "compiler/Dialects/Weir/WeirBase.td"

def Weir_ExpertDotOp : Weir_Op<"expert_dot", [Pure]> {
  let summary = "Multiplies each row by the matrix that its indices pick";
  let description = [{
    `result[b, r, m, n]` is the sum over `k` of
    `rows[b, r, m, k] * experts[b, indices[b, r]..., k, n]`, where each letter
    stands for any number of dimensions. `b` has `batch_rank` of them. The
    picked matrix is converted to the element type of `rows`. The result is zero
    where an index is out of range, which `in_range` rules out.

    `raise-experts` makes the op, so that it is sharded as a whole, and
    `group-experts` lowers it.

    The verifier guarantees:
    - E1: there are indices, and all of them have one type.
    - E2: the shapes are those of the formula.
  }];
  let arguments = (ins AnyStaticShapeTensor:$rows, AnyStaticShapeTensor:$experts,
      Variadic<StaticShapeTensorOf<[I32]>>:$indices,
      ConfinedAttr<I64Attr, [IntNonNegative]>:$batch_rank, UnitAttr:$in_range);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    operands `batch_rank` $batch_rank attr-dict `:`
    functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// How many dimensions of `experts` come before `k`, and how many `k` has.
    int64_t getStackRank() { return getBatchRank() + getIndices().size(); }
    int64_t getSummedRank();
  }];
  let hasVerifier = 1;
}

def Weir_LiveRowsOp : Weir_Op<"live_rows",
    [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "A batch of matrices whose last rows are padding";
  let description = [{
    `result[b, i]` is `source[b, i]` if `i < counts[b]`, and otherwise holds any
    bits. A product over the batch may therefore skip those rows.

    The verifier guarantees:
    - L1: `source` has a batch and rows, and `counts` has the batch's size.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source,
                       StaticShapeTensorOf<[I32]>:$counts);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "operands attr-dict `:` type($source) `,` type($counts)";
  let hasVerifier = 1;
}
