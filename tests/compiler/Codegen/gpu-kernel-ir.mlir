// RUN: weir-opt %s --weir-split-launches --weir-kernel-ir --target=cuda --split-input-file --verify-diagnostics -o /dev/null | FileCheck %s

// CHECK-LABEL: llvm.func @loop_100_0(
// CHECK-SAME:    weir.threads = 32
// CHECK:         llvm.load {{.+}} -> vector<2xf32>
// CHECK:         arith.negf %{{.+}} : vector<2xf32>
!x = tensor<100xf32>
func.func @a_thread_takes_the_configured_vector(%x: !x) -> !x {
  %r = fusion.dispatch loop(%x) config(#codegen.gpu<loop, tile = [64], thread_tile = [2], threads = 32>) : (!x) -> !x {
  ^bb0(%a: !x):
    %n = stablehlo.negate %a : !x
    fusion.yield %n : !x
  }
  return %r : !x
}

// -----

// Three stages of 4 x 16, with rows padded by 4; and then the second launch.
// CHECK-COUNT-2: addr_space = 3 {{.+}} !llvm.array<240 x f32>
// CHECK-LABEL: llvm.func @split_k_2x16x16_0(
// CHECK-SAME:    weir.threads = 16
// CHECK:         llvm.nvvm.barrier
// CHECK-COUNT-16: math.fma {{.+}} : vector<4xf32>
// CHECK-NOT:     math.fma
// CHECK-LABEL: llvm.func @reduce_16x16_1(
// CHECK:         arith.addf
!x = tensor<16x100xf32>
!y = tensor<16x16xf32>
func.func @a_gemm_has_the_configured_stages_and_tiles(%x: !x) -> !y {
  %r = fusion.dispatch contraction(%x)
      config(#codegen.gpu<gemm, tile = [16, 16, 4], thread_tile = [4, 4, 4], threads = 16, stages = 3, split_k = 2>) : (!x) -> !y {
  ^bb0(%a: !x):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (!x, !x) -> !y
    fusion.yield %d : !y
  }
  return %r : !y
}

// -----

// CHECK-LABEL: llvm.func @dot_general_16x16_0(
// CHECK-SAME:    weir.threads = 32
// CHECK:         llvm.nvvm.cp.async.wait.group
// CHECK-COUNT-2: llvm.nvvm.ldmatrix
// CHECK-COUNT-2: llvm.nvvm.mma.m16n8k16
// CHECK-NOT:     llvm.nvvm.mma
// CHECK:         llvm.return
!x = tensor<16x64xf16>
!y = tensor<16x16xf32>
func.func @one_warp_multiplies_one_fragment(%x: !x) -> !y {
  %r = fusion.dispatch contraction(%x)
      config(#codegen.gpu<tensor_cores, tile = [16, 16, 16], warp_tile = [16, 16, 16], threads = 32, stages = 2>) : (!x) -> !y {
  ^bb0(%a: !x):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (!x, !x) -> !y
    fusion.yield %d : !y
  }
  return %r : !y
}

// -----

!x = tensor<16x16xf32>
func.func @tensor_cores_take_no_f32(%x: !x) -> !x {
  // expected-error @below {{cannot run as one launch of #codegen.gpu<tensor_cores}}
  %r = fusion.dispatch contraction(%x)
      config(#codegen.gpu<tensor_cores, tile = [16, 16, 16], warp_tile = [16, 16, 16], threads = 32, stages = 2>) : (!x) -> !x {
  ^bb0(%a: !x):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (!x, !x) -> !x
    fusion.yield %d : !x
  }
  return %r : !x
}

// -----

!x = tensor<7xf32>
func.func @vectors_must_divide_the_shape(%x: !x) -> !x {
  // expected-error @below {{cannot run as one launch of #codegen.gpu<loop}}
  %r = fusion.dispatch loop(%x) config(#codegen.gpu<loop, tile = [64], thread_tile = [2], threads = 32>) : (!x) -> !x {
  ^bb0(%a: !x):
    fusion.yield %a : !x
  }
  return %r : !x
}

// -----

!x = tensor<7xf32>
func.func @emission_chooses_nothing(%x: !x) -> !x {
  // expected-error @below {{has no GPU configuration}}
  %r = fusion.dispatch loop(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    fusion.yield %a : !x
  }
  return %r : !x
}
