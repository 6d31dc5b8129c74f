//===- FusionOps.td - Dispatches, views and values made at load -----------===//

#ifndef WEIR_FUSION_FUSIONOPS_TD
#define WEIR_FUSION_FUSIONOPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Fusion_Dialect : Dialect {
  let name = "fusion";
  let cppNamespace = "::weir::fusion";
  let summary = "A tensor program whose ops are grouped into units of work";
  let useDefaultAttributePrinterParser = 1;
}

class Fusion_Op<string mnemonic, list<Trait> traits = []>
    : Op<Fusion_Dialect, mnemonic, traits>;

def Fusion_LayoutAttr : AttrDef<Fusion_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "A tensor encoding for storage that is not row-major";
  let description = [{
    Dimension `dim` is cut into blocks of `block` elements, the last one padded.
    Memory holds the dimensions in `order`, outermost first, with `dim` counting
    blocks; then come the elements of one block. A GEMM's packed panels have
    such a layout. Only globals have layouts.

    With a `window`, the tensor holds a convolution's filters after Winograd's
    transform, which gives that size to the second and third dimensions in
    `order`. Five of each filter's own taps follow its transform. Only
    Winograd's kernel may read such a tensor.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$order, "int64_t":$dim,
      "int64_t":$block, DefaultValuedParameter<"int64_t", "0">:$window);
  let assemblyFormat =
      "`<` `order` `=` `[` $order `]` `,` struct($dim, $block, $window) `>`";
  let extraClassDeclaration = [{
    /// How many of each dimension are stored, where `dim` counts blocks.
    ::llvm::SmallVector<int64_t> getCounts(::llvm::ArrayRef<int64_t> shape) const;
  }];
}

def Fusion_Kind : I32EnumAttr<"Kind", "what sets the loops of a dispatch", [
    I32EnumAttrCase<"Loop", 0, "loop">,
    I32EnumAttrCase<"Rows", 1, "rows">,
    I32EnumAttrCase<"Columns", 2, "columns">,
    I32EnumAttrCase<"Window", 3, "window">,
    I32EnumAttrCase<"Contraction", 4, "contraction">,
    I32EnumAttrCase<"Attention", 5, "attention">,
    I32EnumAttrCase<"Sort", 6, "sort">,
    I32EnumAttrCase<"TopK", 7, "top_k">,
    I32EnumAttrCase<"Scatter", 8, "scatter">,
    I32EnumAttrCase<"Update", 9, "update">,
    I32EnumAttrCase<"Repack", 10, "repack">,
    I32EnumAttrCase<"Phase", 11, "phase">]> {
  let cppNamespace = "::weir::fusion";
}

def Fusion_DispatchOp : Fusion_Op<"dispatch", [Pure, IsolatedFromAbove]> {
  let summary = "Ops that run as one kernel";
  let description = [{
    The body says what the kernel computes. `kind` names its dominant ops (XLA's
    heroes), which set the kernel's loops. All other ops are elementwise or move
    data, and form a prologue or an epilogue. No operand or result is empty.

    | Kind          | Dominant ops                                             |
    | ------------- | -------------------------------------------------------- |
    | `loop`        | None                                                     |
    | `rows`        | Any number of `reduce` ops over contiguous rows          |
    | `columns`     | One `reduce` over other dimensions                       |
    | `window`      | One `reduce_window`                                      |
    | `contraction` | One `dot_general` or `convolution`                       |
    | `attention`   | One `weir.attention`                                     |
    | `sort`, `top_k`, `scatter` | One op of that name                         |
    | `update`      | One `dynamic_update_slice`                               |
    | `repack`      | None, or one `reduce` that packs codes; gives a layout   |
    | `phase`       | One op of the `codegen` dialect, from a target's passes  |

    `config` says how the kernel computes it. A target's `configure` pass sets
    that, to an attribute of the `codegen` dialect.

    `tied` gives an operand's index for each of the first results, if any. Such
    a result is an update in place: its buffer must hold that operand's contents
    at the start, and no other operand may overlap it.

    `reusable` is a flat list of pairs (result, operand). The result may be
    given exactly the operand's bytes, because the kernel reads each element
    only just before it writes it; no other operand may overlap them. Apart
    from these two cases, a result overlaps no operand.

    The verifier guarantees:
    - D1: the body takes the operands' shapes and yields the results' shapes.
    - D2: `tied` and `reusable` name operands and results of equal size.
    - D3: the body has the dominant ops that `kind` names, and no others.
    - D4: a result has a layout exactly if the kind is `repack`.
  }];
  let arguments = (ins Fusion_Kind:$kind, Variadic<AnyStaticShapeTensor>:$inputs,
      DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$tied,
      DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$reusable,
      OptionalAttr<AnyAttr>:$config);
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $kind `` `(` $inputs `)` (`config` `(` $config^ `)`)?
    attr-dict-with-keyword `:` functional-type($inputs, $results) $body
  }];
  let builders = [
    // The body has an argument for each input, and no ops yet.
    OpBuilder<(ins "Kind":$kind, "::mlir::TypeRange":$results,
                   "::mlir::ValueRange":$inputs)>];
  let extraClassDeclaration = [{
    /// The first dominant op, or null for a `loop` or a `repack`.
    ::mlir::Operation *getDominantOp();
  }];
  let hasRegionVerifier = 1;
}

def Fusion_ViewOp : Fusion_Op<"view", [Pure]> {
  let summary = "Names a range of a row-major tensor's bytes without copying";
  let description = [{
    The verifier guarantees:
    - V1: the range that starts `offset` bytes in lies inside `source`.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, I64Attr:$offset);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $source `at` $offset attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Fusion_EmptyOp : Fusion_Op<"empty", [Pure]> {
  let summary = "A tensor with no elements, which takes no work to make";
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Fusion_GlobalOp : Fusion_Op<"global", [IsolatedFromAbove, Symbol]> {
  let summary = "A read-only tensor that is made once, at load, on one device";
  let description = [{
    The body starts from `weir.weight` and `stablehlo.constant` ops, and yields
    the value. Once ops are grouped, it holds only those, views and dispatches,
    and it yields a whole weight, constant or dispatch result.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $body";
  let extraClassDeclaration = [{
    ::mlir::Value getValue() { return getBody().front().back().getOperand(0); }
  }];
}

def Fusion_LoadOp : Fusion_Op<"load", [Pure]> {
  let summary = "Names a global; no data moves";
  let arguments = (ins FlatSymbolRefAttr:$global);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$global attr-dict `:` type($result)";
}

def Fusion_YieldOp : Fusion_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends the body of a dispatch, a global or a partition";
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // WEIR_FUSION_FUSIONOPS_TD
