//===- WeirOps.td - What Weir adds to a StableHLO program -----------------===//

include "compiler/Dialects/Weir/WeirBase.td"

def Weir_WeightOp : Weir_Op<"weight", [Pure]> {
  let summary = "The read-only tensor stored under `key` in a weights file";
  let arguments = (ins StrAttr:$key);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$key attr-dict `:` type($result)";
}

def Weir_TransferOp : Weir_Op<"transfer", [Pure, SameOperandsAndResultType]> {
  let summary = "The same value, on logical device `device`";
  let arguments = (ins AnyStaticShapeTensor:$source,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$device);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$source `to` $device attr-dict `:` type($result)";
}

def Weir_BarrierOp : Weir_Op<"barrier", [Pure, SameOperandsAndResultType]> {
  let summary = "The same value, once its producer's partition has ended";
  let arguments = (ins AnyStaticShapeTensor:$source);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def Weir_FusionBarrierOp : Weir_Op<"fusion_barrier",
    [SameOperandsAndResultType]> {
  let summary = "The same value, which its readers must take from memory";
  let description = [{
    Stands for one operand of `stablehlo.optimization_barrier`. No op fuses
    across a barrier, and CSE merges no two barriers, so rematerialized work
    stays repeated. Barriers are removed once ops are grouped into dispatches.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source);
  // An op that allocates is removed when unused, but never merged with another.
  let results = (outs Res<AnyStaticShapeTensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def Weir_RepeatOp : Weir_Op<"repeat",
    [RecursiveMemoryEffects, AllTypesMatch<["inits", "results"]>]> {
  let summary = "A loop whose trip count is known at compile time";
  let description = [{
    The host submits every iteration without reading anything back. The body
    takes the carried values, and gives the next ones to `stablehlo.return`.

    The verifier guarantees:
    - R1: the body takes and returns the types of `inits`.
  }];
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inits,
                       ConfinedAttr<I64Attr, [IntPositive]>:$count);
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $count `(` $inits `)` attr-dict-with-keyword (`:` type($inits)^)? $body
  }];
  let hasRegionVerifier = 1;
}

// Varying sizes. Extents.h explains the terms.

def Weir_SizeOp : Weir_Op<"size", [Pure]> {
  let summary = "The value of a `Size` in this call, as a scalar";
  let arguments = (ins AnyAttr:$size);
  let results = (outs 0DTensorOf<[AnyInteger]>:$result);
  let assemblyFormat = "attr-dict `:` type($result) `=` $size";
}

def Weir_MaskOp : Weir_Op<"mask", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "The same tensor, with `filler` in all that is past `extents`";
  let description = [{
    Without a filler those elements may hold any bits, so the op only says that
    nothing needs them. `trim-to-extents` removes all masks.

    The verifier guarantees:
    - M1: each dimension has an extent, which never exceeds its capacity.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source,
                       Optional<AnyStaticShapeTensor>:$filler, ArrayAttr:$extents);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $source `to` $extents (`with` $filler^ `:` type($filler))? attr-dict `:`
    type($result)
  }];
  let hasVerifier = 1;
}

def Weir_ShiftOp : Weir_Op<"shift", [Pure]> {
  let summary = "A dynamic slice along `dim` whose start is not clamped";
  let description = [{
    Element `i` is the source's `i + start`, or any bits if that is outside it.
    So `start` may be negative, and the result longer than the source.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source,
                       0DTensorOf<[I32, I64]>:$start, I64Attr:$dim);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $source `by` $start `along` $dim attr-dict `:`
    functional-type(operands, results)
  }];
}

def Weir_RegroupOp : Weir_Op<"regroup", [Pure]> {
  let summary = "A reshape of just the live elements";
  let description = [{
    From `dim` on, the source's dimensions with the extents `from` become the
    result's with the extents `to`, in row-major order. The other dimensions
    stay as they are. With no extents at all, the op is a copy.
    Example: `[b, s, 8]` becomes `[b * s, 8]`, with no padding between its rows.

    The verifier guarantees:
    - G1: the other dimensions are equal.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, I64Attr:$dim,
                       ArrayAttr:$from, ArrayAttr:$to);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $source `at` $dim `from` $from `to` $to attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}
