//===- GpuConfig.td - How a GPU runs a dispatch ---------------------------===//

include "compiler/Dialects/Codegen/CodegenBase.td"

def Codegen_GpuEmitter : I32EnumAttr<"GpuEmitter", "which emitter runs", [
    I32EnumAttrCase<"Loop", 0, "loop">,
    I32EnumAttrCase<"Rows", 1, "rows">,
    I32EnumAttrCase<"Columns", 2, "columns">,
    I32EnumAttrCase<"Gemv", 3, "gemv">,
    I32EnumAttrCase<"Gemm", 4, "gemm">,
    I32EnumAttrCase<"TensorCores", 5, "tensor_cores">,
    I32EnumAttrCase<"Sort", 6, "sort">,
    I32EnumAttrCase<"Merge", 7, "merge">,
    I32EnumAttrCase<"Scatter", 8, "scatter">,
    I32EnumAttrCase<"SerialScatter", 9, "serial_scatter">,
    I32EnumAttrCase<"SortedScatter", 10, "sorted_scatter">,
    I32EnumAttrCase<"CombineUpdates", 11, "combine_updates">,
    I32EnumAttrCase<"Attention", 12, "attention">,
    I32EnumAttrCase<"PackedGemv", 13, "packed_gemv">,
    I32EnumAttrCase<"AtomicScatter", 14, "atomic_scatter">,
    I32EnumAttrCase<"Scan", 15, "scan">,
    I32EnumAttrCase<"Merged", 16, "merged">]> {
  let cppNamespace = "::weir::codegen";
  let genSpecializedAttr = 0;
}

def Codegen_GpuConfigAttr : AttrDef<Codegen_Dialect, "GpuConfig"> {
  let mnemonic = "gpu";
  let summary = "The emitter of a GPU kernel, and all of its choices";
  let description = [{
    Example: `#codegen.gpu<gemm, tile = [64, 64, 8], thread_tile = [4, 4, 8],
    threads = 256, stages = 2, split_k = 4>`

    A workgroup takes one `tile` at a time, and each of its `threads` a
    `thread_tile`; on tensor cores each warp takes a `warp_tile`. Tiles are
    [M, N, K] for a contraction, [rows, keys, K] for attention's scores, or with
    a `warp_tile` [rows, keys, columns of the values], [results, reduced
    elements] for a reduction or a scan, and [elements] otherwise.

    - `stages`: how many tiles of each operand a GEMM has in shared memory.
    - `split_k`: how many ranges of K, or of attention's keys, are summed apart.
      For `rows`, how many groups of threads store the parts of each row.
    - `swap`: the contraction's operands change places, as do M and N.
    - `transposed_dim`: a loop's threads take squares of this dimension and
      the last one.
    - `chunk`: a sorted scatter first combines its updates in chunks this long,
      and an atomic scatter gathers this many in shared memory. A packed GEMV
      has this much of its activations' K there.
    - `integer_dot`: a packed GEMV rounds its activations to 8 bits.
    - `holds_row`: a thread keeps its share of a row in registers.
    - `variants`: on Vulkan, the configurations that classes of device take
      instead of this one, as in `{intel = #codegen.gpu<...>}`.

    The verifier guarantees:
    - V1: `tile`, and the one smaller tile that the emitter takes, have its rank.
    - V2: each size of `tile` is the smaller tile's times a power of two.
    - V3: `threads` is the number of smaller tiles, times 32 or 16 for warps,
      and at most 1,024. Reductions and GEMV shuffle, and so have at least 128.
    - V4: outside a GEMM a thread takes vectors of 1, 2 or 4, and for `loop`,
      `rows` and `scan` also of 8. A reduction has vectors along one dimension,
      and for `rows` and `scan` that is the row. A packed GEMV takes powers of
      two up to 64, and along K at least 4, or for `integer_dot` at least 16, in
      a tile of at least 16.
    - V5: a GEMM has at least two stages, and each thread copies at least two
      elements of each operand. Its smaller tile has the whole K, which is at
      most 64, and powers of two from 4 on, or from 16 on for warps.
    - V6: `split_k` is positive, and `chunk` is not negative. For a packed GEMV
      `chunk` is a positive multiple of twice the tile's K.
    - V7: attention has at least 64 threads, and one for each row. With stages
      it is a GEMM whose threads take 4 rows; its K is at least an eighth of its
      rows, and at most its keys. Without, a thread takes all rows, 4 of at
      least 16 keys, and vectors of 4 or 8. With a `warp_tile` it has at least
      128 threads, and at most 8 for each row and each key. A warp takes all
      keys, and multiples of 16: powers of two, unless it takes all columns.
    - V8: each variant is for a class of `runtime/schema/VulkanKernel.h`, has
      the same `split_k`, and has no variants itself.
  }];
  let parameters = (ins EnumParameter<Codegen_GpuEmitter>:$emitter,
      "::mlir::DenseI64ArrayAttr":$tile,
      OptionalParameter<"::mlir::DenseI64ArrayAttr">:$thread_tile,
      OptionalParameter<"::mlir::DenseI64ArrayAttr">:$warp_tile,
      "int64_t":$threads, DefaultValuedParameter<"int64_t", "0">:$stages,
      DefaultValuedParameter<"int64_t", "1">:$split_k,
      DefaultValuedParameter<"bool", "false">:$swap,
      OptionalParameter<"std::optional<int64_t>">:$transposed_dim,
      DefaultValuedParameter<"int64_t", "0">:$chunk,
      DefaultValuedParameter<"bool", "false">:$integer_dot,
      DefaultValuedParameter<"bool", "false">:$holds_row,
      OptionalParameter<"::mlir::DictionaryAttr">:$variants);
  let assemblyFormat = [{
    `<` $emitter `,` struct($tile, $thread_tile, $warp_tile, $threads, $stages,
        $split_k, $swap, $transposed_dim, $chunk, $integer_dot, $holds_row,
        $variants) `>`
  }];
  let genVerifyDecl = 1;
}
