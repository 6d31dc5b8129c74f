// RUN: weir-opt %s --split-input-file --verify-diagnostics --weir-kernel-ir \
// RUN:   --target=cpu -o /dev/null | FileCheck %s
// The configurations are written by hand, and are not those of `configure`.

!t = tensor<40xf32>

// CHECK-LABEL: llvm.func @loop_40_0(
// CHECK:         scf.for
// CHECK:           arith.addf {{.*}} : vector<5xf32>
func.func @a_loop_has_the_lanes_of_its_tile(%x: !t) -> !t {
  %a = fusion.dispatch loop(%x) config(#codegen.cpu<loop, tile = [5],
      workgroup = [1, 20], vector_dims = 1>) : (!t) -> !t {
  ^bb0(%i: !t):
    %sum = stablehlo.add %i, %i : !t
    fusion.yield %sum : !t
  }
  return %a : !t
}

// -----

!m = tensor<48x48xf32>

// Three rows of two vectors make six accumulators. They sum 16 of K at a time.
// CHECK-LABEL: llvm.func @dot_general_48x48_0(
// CHECK:         llvm.inline_asm
// CHECK:         %[[K:.*]] = arith.constant 16 : i64
// CHECK:         :6 = scf.for %{{.*}} to %[[K]] step
// CHECK:           llvm.intr.prefetch
// CHECK-COUNT-6:   fma {{.*}} : vector<8xf32>
// CHECK-NEXT:      scf.yield
func.func @a_gemm_has_its_register_tile_and_its_block_of_k(%x: !m, %y: !m) -> !m {
  %a = fusion.dispatch contraction(%x, %y) config(#codegen.cpu<gemm, tile = [3, 16],
      workgroup = [24, 16], k_block = 16, lhs = in_place, rhs = in_place,
      prefetch_rhs = true>) : (!m, !m) -> !m {
  ^bb0(%l: !m, %r: !m):
    %p = stablehlo.dot_general %l, %r, contracting_dims = [1] x [0] : (!m, !m) -> !m
    fusion.yield %p : !m
  }
  return %a : !m
}

// -----

!m = tensor<48x48xf32>

func.func @configurations_that_do_not_fit(%x: !m) {
  // expected-error @+1 {{has no CPU configuration that fits}}
  %unconfigured = fusion.dispatch loop(%x) : (!m) -> !m {
  ^bb0(%i: !m): fusion.yield %i : !m }
  // expected-error @+1 {{has no CPU configuration that fits}}
  %wrong_kind = fusion.dispatch loop(%x) config(#codegen.cpu<rows, tile = [1], workgroup = [1]>) : (!m) -> !m {
  ^bb0(%i: !m): fusion.yield %i : !m }
  // expected-error @+1 {{has no CPU configuration that fits}}
  %half_a_vector = fusion.dispatch contraction(%x) config(#codegen.cpu<gemm, tile = [3, 12],
      workgroup = [48, 48], k_block = 48, lhs = packed, rhs = packed>) : (!m) -> !m {
  ^bb0(%i: !m):
    %p = stablehlo.dot_general %i, %i, contracting_dims = [1] x [0] : (!m, !m) -> !m
    fusion.yield %p : !m
  }
  // expected-error @+1 {{has no CPU configuration that fits}}
  %strided_n = fusion.dispatch contraction(%x) config(#codegen.cpu<gemm, tile = [3, 16],
      workgroup = [48, 48], k_block = 48, lhs = packed, rhs = in_place>) : (!m) -> !m {
  ^bb0(%i: !m):
    %p = stablehlo.dot_general %i, %i, contracting_dims = [1] x [1] : (!m, !m) -> !m
    fusion.yield %p : !m
  }
  return
}
