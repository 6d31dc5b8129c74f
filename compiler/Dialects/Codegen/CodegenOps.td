//===- CodegenOps.td - The launches of algorithms that take several -------===//
// `split-launches`, `regroup-long-rows` and `merge-launches` make these.
// Each op is the dominant one of a dispatch.

include "compiler/Dialects/Codegen/CpuConfig.td"
include "compiler/Dialects/Codegen/GpuConfig.td"
include "compiler/Dialects/Codegen/MatrixOps.td"

class Codegen_PhaseOp<string mnemonic> : Op<Codegen_Dialect, mnemonic> {
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let hasRegionVerifier = 1;
}

def Codegen_SplitKOp : Codegen_PhaseOp<"split_k"> {
  let summary = "A contraction's partial sums over ranges of K";
  let description = [{
    `result[i]` is the contraction in the body, summed only over the positions
    along K from `i * range` to before `(i + 1) * range`.
    - V1: the body is one dot or convolution, and yields its result.
    - V2: the result has one dimension more than that, in front.
    - V3: `range` is a positive multiple of 64, which every tile's K divides.
  }];
  let arguments = (ins I64Attr:$range);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "`range` $range attr-dict `:` type($result) $body";
}

def Codegen_MergedOp : Codegen_PhaseOp<"merged"> {
  let summary = "Several dispatches, its members, that run as one launch";
  let description = [{
    Each member keeps its configuration, and runs in one of three ways:
    - A *prologue* is run whole by each workgroup that needs its results, which
      stay in shared memory. One workgroup also stores those that are yielded.
    - A *follower* reads a result of a member that is no prologue. It runs after
      that member in the same workgroups, and each thread reads only what it
      stored itself.
    - Any other member has a range of the workgroups to itself.

    `prologues` has the numbers of the first sort.
    - V1: the body holds only dispatches, and yields values of the results'
      types.
    - V2: members have as many threads as the launch.
    - V3: a prologue has a member that reads it, and follows no member.
    - V4: the results of all other members are yielded.
  }];
  let arguments = (ins DenseI64ArrayAttr:$prologues);
  let assemblyFormat =
      "`prologues` $prologues attr-dict `:` type($results) $body";
}

class Codegen_RunsOp<string mnemonic> : Codegen_PhaseOp<mnemonic> {
  let description = [{
    Along `dimension`, the inputs are cut into runs of `run` elements; the last
    may be shorter. `sort_runs` sorts each run, and `merge_runs` merges each
    `ways` sorted runs. Both are stable, and give the first `kept` elements
    of each new run. The body is a comparator, as for `stablehlo.sort`.
    - V1: the inputs have one shape, which has `dimension`.
    - V2: `kept` is from 1 to a new run's length. `sort_runs` takes a power of
      two as `run`, and `ways` is 2, 4 or 8.
    - V3: there is a result for each input, with the elements that are kept.
    - V4: the body takes two scalars for each input, and gives a boolean.
  }];
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs,
                       I64Attr:$dimension, I64Attr:$run, I64Attr:$kept);
  let assemblyFormat = [{
    `(` $inputs `)` `dim` $dimension `run` $run `keep` $kept attr-dict `:`
    functional-type(operands, results) $body
  }];
}
def Codegen_SortRunsOp : Codegen_RunsOp<"sort_runs">;
def Codegen_MergeRunsOp : Codegen_RunsOp<"merge_runs"> {
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$inputs,
      I64Attr:$dimension, I64Attr:$run, I64Attr:$kept,
      DefaultValuedAttr<I64Attr, "2">:$ways);
}

def Codegen_ScanOp : Codegen_PhaseOp<"scan"> {
  let summary = "A running reduction of rows that are cut into blocks";
  let description = [{
    The last two dimensions of `input` are a row's blocks, and a block's
    elements. Each result combines `init`, any number of times, with the row's
    elements up to its own, or with `reverse`, from its own on. `totals` must
    hold the reduction of each block.
    - V1: the result has the type of `input`, and `init` is one such element.
    - V2: there is a total for each block, or none if a row is one block.
    - V3: the body is a sum, a product, an extreme or a bit operation.
  }];
  let arguments = (ins AnyStaticShapeTensor:$init,
      Optional<AnyStaticShapeTensor>:$totals, AnyStaticShapeTensor:$input,
      UnitAttr:$reverse);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    `(` operands `)` attr-dict `:` functional-type(operands, results) $body
  }];
}

// A scatter's updates form a matrix, in which each row has one destination.
// `order` lists the rows in stable order of their `destinations`, which are
// sorted. That list is cut into chunks of `chunk`.
class Codegen_SortedUpdatesOp<string mnemonic> : Codegen_PhaseOp<mnemonic> {
  let arguments = (ins AnyStaticShapeTensor:$destinations,
      AnyStaticShapeTensor:$order, Variadic<AnyStaticShapeTensor>:$inputs,
      I64Attr:$chunk);
  let assemblyFormat = [{
    $destinations `,` $order `(` $inputs `)` `chunk` $chunk attr-dict `:`
    functional-type(operands, results) $body
  }];
}

def Codegen_CombineUpdatesOp : Codegen_SortedUpdatesOp<"combine_updates"> {
  let summary = "Partial results (carries) of each chunk of sorted updates";
  let description = [{
    The inputs are updates. Row `i` of the results, a carry, combines by the
    body those rows of chunk `i` that have the destination of its first row.
    - V1: `destinations` and `order` are equally long, and `chunk` is positive.
    - V2: the inputs are matrices of one shape, with a row for each destination.
    - V3: there is a result for each input, with a row for each chunk. Narrow
      floats give f32.
    - V4: the body combines two scalars for each input.
  }];
}

def Codegen_SortedScatterOp : Codegen_SortedUpdatesOp<"sorted_scatter"> {
  let summary = "A scatter whose updates have been sorted by destination";
  let description = [{
    Gives the results of the scatter in the body. The inputs are the carries
    from `combine_updates`, which stand for a destination's later chunks.
    - V1: as for `combine_updates`.
    - V2: the body is one scatter, and yields its results, of this op's types.
    - V3: there is a carry for each result, or none if there is one chunk.
  }];
}
