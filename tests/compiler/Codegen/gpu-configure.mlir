// RUN: weir-opt %s --weir-configure --target=vulkan | FileCheck %s --check-prefixes=CHECK,VULKAN
// RUN: weir-opt %s --weir-configure --target=cuda | FileCheck %s --check-prefixes=CHECK,CUDA

// CHECK-LABEL: @a_large_loop_takes_vectors(
// CHECK: #codegen.gpu<loop, tile = [1024], thread_tile = [4], threads = 256>
!x = tensor<256x512xf32>
func.func @a_large_loop_takes_vectors(%x: !x) -> !x {
  %r = fusion.dispatch loop(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    %n = stablehlo.negate %a : !x
    fusion.yield %n : !x
  }
  return %r : !x
}

// CHECK-LABEL: @a_transpose_takes_squares(
// CHECK: #codegen.gpu<loop, tile = [1024], thread_tile = [4], threads = 256, transposed_dim = 0>
!xt = tensor<512x256xf32>
func.func @a_transpose_takes_squares(%x: !x) -> !xt {
  %r = fusion.dispatch loop(%x) : (!x) -> !xt {
  ^bb0(%a: !x):
    %t = stablehlo.transpose %a, dims = [1, 0] : (!x) -> !xt
    fusion.yield %t : !xt
  }
  return %r : !xt
}

// CHECK-LABEL: @a_configuration_is_kept(
// CHECK: #codegen.gpu<loop, tile = [64], thread_tile = [2], threads = 32>
func.func @a_configuration_is_kept(%x: !x) -> !x {
  %r = fusion.dispatch loop(%x) config(#codegen.gpu<loop, tile = [64], thread_tile = [2], threads = 32>) : (!x) -> !x {
  ^bb0(%a: !x):
    %n = stablehlo.negate %a : !x
    fusion.yield %n : !x
  }
  return %r : !x
}

// CHECK-LABEL: @reductions_have_vectors_along_the_last_dimension(
// CHECK: #codegen.gpu<rows, tile = [2, 512], thread_tile = [1, 4], threads = 256, holds_row = true>
// CHECK: #codegen.gpu<columns, tile = [32, 32], thread_tile = [4, 1], threads = 256>
!s = tensor<f32>
func.func @reductions_have_vectors_along_the_last_dimension(%x: !x, %zero: !s) -> (tensor<256xf32>, tensor<512xf32>) {
  %rows = fusion.dispatch rows(%x, %zero) : (!x, !s) -> tensor<256xf32> {
  ^bb0(%a: !x, %z: !s):
    %r = stablehlo.reduce(%a init: %z) applies stablehlo.add across dimensions = [1] : (!x, !s) -> tensor<256xf32>
    fusion.yield %r : tensor<256xf32>
  }
  %columns = fusion.dispatch columns(%x, %zero) : (!x, !s) -> tensor<512xf32> {
  ^bb0(%a: !x, %z: !s):
    %r = stablehlo.reduce(%a init: %z) applies stablehlo.add across dimensions = [0] : (!x, !s) -> tensor<512xf32>
    fusion.yield %r : tensor<512xf32>
  }
  return %rows, %columns : tensor<256xf32>, tensor<512xf32>
}

// CHECK-LABEL: @a_large_gemm_takes_the_largest_tile(
// VULKAN: #codegen.gpu<gemm, tile = [128, 128, 8], thread_tile = [8, 8, 8], threads = 256, stages = 2, variants = {intel = #codegen.gpu<gemm, tile = [64, 128, 8], thread_tile = [4, 8, 8], threads = 256, stages = 2>
// VULKAN-SAME: matrices = #codegen.gpu<tensor_cores, tile = [128, 128, 32], warp_tile = [64, 32, 32], threads = 256, stages = 2>}>
// CUDA: #codegen.gpu<tensor_cores, tile = [128, 128, 32], warp_tile = [64, 64, 32], threads = 128, stages = 3>
!big = tensor<4096x4096xf16>
func.func @a_large_gemm_takes_the_largest_tile(%x: !big) -> !big {
  %r = fusion.dispatch contraction(%x) : (!big) -> !big {
  ^bb0(%a: !big):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (!big, !big) -> !big
    fusion.yield %d : !big
  }
  return %r : !big
}

// SIMT wants 8,192 threads: 4 tiles of 64 threads, by 32. With so long a K,
// tensor cores want 256 workgroups: 16 tiles, by 16.
// CHECK-LABEL: @split_k_is_sized_for_the_tile(
// VULKAN: #codegen.gpu<gemm, tile = [64, 64, 8], thread_tile = [8, 8, 8], threads = 64, stages = 2, split_k = 32, variants = {intel = #codegen.gpu<gemm, {{.*}} split_k = 32>}>
// CUDA: #codegen.gpu<tensor_cores, tile = [16, 64, 64], warp_tile = [16, 16, 64], threads = 128, stages = 4, split_k = 16>
!long = tensor<128x8192xf16>
!square = tensor<128x128xf16>
func.func @split_k_is_sized_for_the_tile(%x: !long) -> !square {
  %r = fusion.dispatch contraction(%x) : (!long) -> !square {
  ^bb0(%a: !long):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (!long, !long) -> !square
    fusion.yield %d : !square
  }
  return %r : !square
}

// CHECK-LABEL: @a_gemv_has_its_vector_on_the_left(
// CHECK: #codegen.gpu<packed_gemv, tile = [1, {{.*}}, threads = 256, swap = true, chunk = 4096>
func.func @a_gemv_has_its_vector_on_the_left(%x: !x, %v: tensor<512xf32>) -> tensor<256xf32> {
  %r = fusion.dispatch contraction(%x, %v) : (!x, tensor<512xf32>) -> tensor<256xf32> {
  ^bb0(%a: !x, %b: tensor<512xf32>):
    %d = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (!x, tensor<512xf32>) -> tensor<256xf32>
    fusion.yield %d : tensor<256xf32>
  }
  return %r : tensor<256xf32>
}

// CHECK-LABEL: @a_sort_holds_as_many_records_as_fit(
// CHECK: #codegen.gpu<sort, tile = [4096], thread_tile = [16], threads = 256>
func.func @a_sort_holds_as_many_records_as_fit(%x: tensor<5000xf32>) -> tensor<8xf32> {
  %r = fusion.dispatch top_k(%x) : (tensor<5000xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<5000xf32>):
    %v, %i = chlo.top_k(%a, k = 8) : tensor<5000xf32> -> (tensor<8xf32>, tensor<8xi32>)
    fusion.yield %v : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @many_updates_that_may_collide_are_sorted(
// CHECK: #codegen.gpu<sorted_scatter, tile = [256], thread_tile = [1], threads = 256, chunk = 256>
!i = tensor<1000x1xi32>
!u = tensor<1000xf32>
func.func @many_updates_that_may_collide_are_sorted(%x: tensor<8xf32>, %i: !i, %u: !u) -> tensor<8xf32> {
  %r = fusion.dispatch scatter(%x, %i, %u) attributes {tied = array<i64: 0>} : (tensor<8xf32>, !i, !u) -> tensor<8xf32> {
  ^bb0(%a: tensor<8xf32>, %b: !i, %c: !u):
    %s = "stablehlo.scatter"(%a, %b, %c) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%old: !s, %new: !s):
      stablehlo.return %new : !s
    }) : (tensor<8xf32>, !i, !u) -> tensor<8xf32>
    fusion.yield %s : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @only_a_plain_product_is_held_to_128_registers(
// CHECK: #codegen.gpu<gemm, tile = [128, 128, 8]
// VULKAN: fusion.dispatch {{.*}}config(#codegen.gpu<gemm, tile = [128, 128, 8]
// CUDA: #codegen.gpu<gemm, tile = [128, 64, 8], thread_tile = [8, 8, 8], threads = 128
!wide = tensor<2048x2048xf32>
func.func @only_a_plain_product_is_held_to_128_registers(%x: !wide) -> !wide {
  %plain = fusion.dispatch contraction(%x) : (!wide) -> !wide {
  ^bb0(%a: !wide):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (!wide, !wide) -> !wide
    %s = stablehlo.add %d, %a : !wide
    fusion.yield %s : !wide
  }
  %costly = fusion.dispatch contraction(%plain) : (!wide) -> !wide {
  ^bb0(%a: !wide):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (!wide, !wide) -> !wide
    %q = stablehlo.divide %d, %a : !wide
    fusion.yield %q : !wide
  }
  return %costly : !wide
}
