//===- CpuConfig.td - How a CPU runs a dispatch ---------------------------===//

include "compiler/Dialects/Codegen/CodegenBase.td"

let cppNamespace = "::weir::codegen", genSpecializedAttr = 0 in {
def Codegen_CpuEmitter : I32EnumAttr<"CpuEmitter", "which emitter runs", [
    I32EnumAttrCase<"Loop", 0, "loop">,
    I32EnumAttrCase<"Transpose", 1, "transpose">,
    I32EnumAttrCase<"Rows", 2, "rows">,
    I32EnumAttrCase<"Gemm", 3, "gemm">,
    I32EnumAttrCase<"ImplicitGemm", 4, "implicit_gemm">,
    I32EnumAttrCase<"Winograd", 5, "winograd">,
    I32EnumAttrCase<"Attention", 6, "attention">,
    I32EnumAttrCase<"Sort", 7, "sort">,
    I32EnumAttrCase<"TopK", 8, "top_k">,
    I32EnumAttrCase<"Scatter", 9, "scatter">,
    I32EnumAttrCase<"Repack", 10, "repack">,
    I32EnumAttrCase<"WinogradFilters", 11, "winograd_filters">]>;

def Codegen_CpuAccess : I32EnumAttr<"CpuAccess", "how a GEMM reads an operand", [
    // Copied to scratch memory, a block at a time, and converted on the way.
    I32EnumAttrCase<"Packed", 0, "packed">,
    I32EnumAttrCase<"InPlace", 1, "in_place">,
    // In place, and tuned for panels that follow each other in memory.
    I32EnumAttrCase<"Streamed", 2, "streamed">,
    // As in a GEMV: vectors run along K, and their lanes are summed at the end.
    I32EnumAttrCase<"AlongK", 3, "along_k">,
    // Narrow weights, as words: their codes are multiplied as floats, or as
    // integers by a left operand that is rounded in blocks.
    I32EnumAttrCase<"FloatCodes", 4, "float_codes">,
    I32EnumAttrCase<"IntegerCodes", 5, "integer_codes">]>;
}

def Codegen_CpuFlag : DefaultValuedParameter<"bool", "false">;
def Codegen_CpuNumber : DefaultValuedParameter<"int64_t", "0">;

def Codegen_CpuConfigAttr : AttrDef<Codegen_Dialect, "CpuConfig"> {
  let mnemonic = "cpu";
  let summary = "The emitter of a dispatch's CPU kernel, and its parameters";
  let description = [{
    `tile` is what the innermost loop takes at once, and `workgroup` is what one
    workgroup takes. `docs/cpu-kernels.md` gives their units for each emitter.
    Example: `#codegen.cpu<gemm, tile = [6, 16], workgroup = [120, 64],
    k_block = 768, lhs = in_place, rhs = packed>`

    The verifier guarantees the following. Emission checks the rest, which
    depends on the dispatch and the machine.
    - C1: `tile` and `workgroup` have as many sizes as the emitter takes.
    - C2: sizes are positive, and a workgroup's columns are whole tiles.
    - C3: the emitter has the parameters that it needs, and no others.
    - C4: `window` is 4 or 6, and `lhs` is `packed` or `in_place`.
  }];
  let parameters = (ins
      EnumParameter<Codegen_CpuEmitter>:$emitter,
      ArrayRefParameter<"int64_t">:$tile,
      OptionalParameter<"::mlir::DenseI64ArrayAttr">:$workgroup,
      // How many inner dimensions a loop collapses into its vectors' dimension.
      Codegen_CpuNumber:$vector_dims,
      // Which of the body's transposes is tiled, counted from zero.
      Codegen_CpuNumber:$transpose,
      // Whether each pass over a row recomputes what an earlier one could keep.
      Codegen_CpuFlag:$recompute,
      // The side of Winograd's input tile: 4 is F(2x2, 3x3), 6 is F(4x4, 3x3).
      Codegen_CpuNumber:$window,
      // Whether the dot's operands change places, and with them M and N.
      Codegen_CpuFlag:$swap,
      // K is cut into equal blocks of at most this size.
      Codegen_CpuNumber:$k_block,
      OptionalParameter<"std::optional<CpuAccess>">:$lhs,
      OptionalParameter<"std::optional<CpuAccess>">:$rhs,
      // Asks `assign-layouts` to repack the right operand, a weight, at load.
      Codegen_CpuFlag:$prepack,
      // Whether consecutive workgroups share a block of N instead of one of M.
      Codegen_CpuFlag:$n_major,
      Codegen_CpuFlag:$prefetch_rhs,
      Codegen_CpuFlag:$prefetch_epilogue,
      // Asks `split-launches` to share attention's keys among this many parts.
      Codegen_CpuNumber:$split_k);
  let assemblyFormat = [{
    `<` $emitter `,` `tile` `=` `[` $tile `]`
    (`,` struct($workgroup, $vector_dims, $transpose, $recompute, $window, $swap,
                $k_block, $lhs, $rhs, $prepack, $n_major, $prefetch_rhs,
                $prefetch_epilogue, $split_k)^)? `>`
  }];
  let genVerifyDecl = 1;
}
