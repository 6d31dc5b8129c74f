//===- WeirOps.td - What Weir adds to a StableHLO program -----------------===//

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Weir_Dialect : Dialect {
  let name = "weir";
  let cppNamespace = "::weir";
  let summary = "Weights, manual placement, barriers and counted loops";
}

class Weir_Op<string mnemonic, list<Trait> traits = []>
    : Op<Weir_Dialect, mnemonic, traits>;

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
