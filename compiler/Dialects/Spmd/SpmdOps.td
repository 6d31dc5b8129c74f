//===- SpmdOps.td - Shardings and collectives, in one form ----------------===//
// Import turns Shardy's and GSPMD's annotations, and StableHLO's collectives,
// into these ops. After `partition`, only `per_device` and `collective` remain.

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Spmd_Dialect : Dialect {
  let name = "spmd";
  let cppNamespace = "::weir::spmd";
  let summary = "One program that every device of a mesh runs";
  let useDefaultAttributePrinterParser = 1;
}

class Spmd_Op<string mnemonic, list<Trait> traits = []>
    : Op<Spmd_Dialect, mnemonic, traits # [Pure]>;

def Spmd_TilingAttr : AttrDef<Spmd_Dialect, "Tiling"> {
  let mnemonic = "tiling";
  let summary = "Which part of a tensor each device holds";
  let description = [{
    Dimension `d` is cut into `tiles[d]` equal pieces, after padding at its end.
    Device `i` holds tile number `tile_of[i]`, counted in row-major order. Every
    tile is on as many devices as any other. The compiler may cut the dimensions
    in `open` further.
  }];
  let parameters = (ins OptionalArrayRefParameter<"int64_t">:$tiles,
                        ArrayRefParameter<"int64_t">:$tile_of,
                        OptionalArrayRefParameter<"int64_t">:$open);
  let assemblyFormat = [{
    `<` `[` (`]`):($tiles^ `]`)? `on` `[` $tile_of `]` (`open` $open^)? `>`
  }];
}

class Spmd_Enum<string name, list<string> cases, list<string> keywords>
    : I32EnumAttr<name, name, !foreach(i, !range(cases),
          I32EnumAttrCase<cases[i], i, keywords[i]>)> {
  let cppNamespace = "::weir::spmd";
}

// Both enums list their cases in the order of `runtime/schema/Module.fbs`.
def CollectiveKind : Spmd_Enum<"CollectiveKind",
    ["AllReduce", "ReduceScatter", "AllGather", "AllToAll", "Permute"],
    ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "permute"]>;
def Reduction : Spmd_Enum<"Reduction",
    ["None", "Add", "Multiply", "Maximum", "Minimum", "And", "Or", "Xor"],
    ["none", "add", "multiply", "maximum", "minimum", "and", "or", "xor"]>;

def Spmd_ConstrainOp : Spmd_Op<"constrain", [SameOperandsAndResultType]> {
  let summary = "The same value, in the sharding that the user asked for";
  let description = [{
    A constraint that is the only user of an argument or a weight, or that a
    function returns, sets the sharding in the function's signature.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, Spmd_TilingAttr:$tiling);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$source $tiling attr-dict `:` type($result)";
}

class Spmd_BoundaryOp<string mnemonic> : Spmd_Op<mnemonic> {
  let description = [{
    The boundary of a manual region (`shard_map`), inside which a value is a
    device's own tile of `tiling`. `manual` has rank 1, and numbers the positions
    along the manual axes. Devices at one such position hold the same values,
    which the compiler may shard among them.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, Spmd_TilingAttr:$tiling,
                       Spmd_TilingAttr:$manual);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $source $tiling `manual` $manual attr-dict `:` type($source) `->`
    type($result)
  }];
}
def Spmd_EnterOp : Spmd_BoundaryOp<"enter">;
def Spmd_LeaveOp : Spmd_BoundaryOp<"leave">;

def Spmd_PerDeviceOp : Spmd_Op<"per_device"> {
  let summary = "A scalar that is `values[i]` on device `i`";
  let arguments = (ins AnyIntElementsAttr:$values);
  let results = (outs 0DTensorOf<[AnyInteger]>:$result);
  let assemblyFormat = "attr-dict $values `->` type($result)";
}

def Spmd_CollectiveOp : Spmd_Op<"collective"> {
  let summary = "A collective on contiguous blocks, as MPI and NCCL have them";
  let description = [{
    `devices` lists the groups one after another. With `g` members in each:
    - all_reduce keeps the shape. The first `pieces` members reduce a piece each.
    - reduce_scatter drops a leading dimension of `g`; all_gather adds one.
    - all_to_all sends row `j` of `g` to member `j`.
    - For permute, `devices[i]` is the source of device `i`, and sources may
      repeat. Where the source is -1, the result is undefined.

    `reason` tells the user what caused the collective.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, CollectiveKind:$kind,
      Reduction:$reduction, DenseI64ArrayAttr:$devices, I64Attr:$group_size,
      I64Attr:$pieces, StrAttr:$reason);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $kind $reduction $source `by` $group_size `of` $devices attr-dict `:`
    type($source) `->` type($result)
  }];
}
