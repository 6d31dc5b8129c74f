//===- MatrixOps.td - Cooperative matrices in a Vulkan kernel -------------===//
// A fragment is a 2-D vector that the threads of a warp hold together, in a
// layout that only the device knows. Sums are 16 x 16, of f32 or i32. Operands
// are of f16, bf16 or signed i8, and have 32 bytes along K. Sums may also be
// splat constants, go through `arith.addf` and `arith.mulf`, and be carried by
// loops and branches. Only emitters make these ops.

include "compiler/Dialects/Codegen/CodegenBase.td"

def Codegen_Fragment : VectorOfRank<[2]>;

def Codegen_MatrixLoadOp : Op<Codegen_Dialect, "matrix_load"> {
  let summary = "Loads a fragment from shared memory";
  let description = [{
    The address is the same in all of the warp. The rows, or else the columns,
    are `stride` elements apart, and each starts at a multiple of 16 bytes.
  }];
  let arguments = (ins AnyType:$address, I64Attr:$stride,
                       UnitAttr:$column_major, UnitAttr:$is_rhs);
  let results = (outs Codegen_Fragment:$result);
  let assemblyFormat = "$address attr-dict `:` functional-type(operands, results)";
}

def Codegen_MatrixStoreOp : Op<Codegen_Dialect, "matrix_store"> {
  let summary = "Stores sums by rows, where `matrix_load` would find them";
  let arguments = (ins Codegen_Fragment:$sums, AnyType:$address, I64Attr:$stride);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
}

def Codegen_MatrixMultiplyOp : Op<Codegen_Dialect, "matrix_multiply"> {
  let summary = "The product of two fragments, plus sums";
  let arguments = (ins Codegen_Fragment:$lhs, Codegen_Fragment:$rhs,
                       Codegen_Fragment:$sums);
  let results = (outs Codegen_Fragment:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$lhs, "::mlir::Value":$rhs,
                                 "::mlir::Value":$sums),
      [{ build($_builder, $_state, sums.getType(), lhs, rhs, sums); }]>];
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}
