// RUN: weir-opt %s --weir-place-on-devices --weir-hoist-to-globals \
// RUN:   --weir-form-dispatches --weir-configure --target=cpu | FileCheck %s
// The machine has 16 registers of 8 floats, and 8 cores with 512 KiB of L2.

!x = tensor<120x768xf32>
!w = tensor<768x384xf32>
!y = tensor<120x384xf32>

// CHECK-LABEL: @only_a_weight_is_prepacked(
// CHECK: #codegen.cpu<gemm, tile = [4, 24], workgroup = [120, 24], k_block = 768, lhs = in_place, rhs = streamed, prepack = true, n_major = true, prefetch_rhs = true, prefetch_epilogue = true>
// CHECK: #codegen.cpu<gemm, tile = [4, 24], workgroup = [120, 24], k_block = 768, lhs = in_place, rhs = packed, n_major = true, prefetch_epilogue = true>
func.func @only_a_weight_is_prepacked(%x: !x, %input: !w) -> (!y, !y) {
  %w = weir.weight "w" : !w
  %a = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !y
  %b = stablehlo.dot_general %x, %input, contracting_dims = [1] x [0] : (!x, !w) -> !y
  return %a, %b : !y, !y
}

// CHECK-LABEL: @a_gemv_swaps_its_operands_and_runs_along_k(
// CHECK: #codegen.cpu<gemm, {{.*}}, swap = true, k_block = 768, lhs = in_place, rhs = along_k
func.func @a_gemv_swaps_its_operands_and_runs_along_k(%x: !x, %v: tensor<768xf32>) -> tensor<120xf32> {
  %a = stablehlo.dot_general %x, %v, contracting_dims = [1] x [0] : (!x, tensor<768xf32>) -> tensor<120xf32>
  return %a : tensor<120xf32>
}

// CHECK-LABEL: @a_long_k_is_blocked_and_a_strided_lhs_is_packed(
// CHECK: #codegen.cpu<gemm, tile = [6, 16], {{.*}}, k_block = 1024, lhs = packed, rhs = packed
func.func @a_long_k_is_blocked_and_a_strided_lhs_is_packed(%x: tensor<5000x32xf32>) -> tensor<32x32xf32> {
  %a = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0] : (tensor<5000x32xf32>, tensor<5000x32xf32>) -> tensor<32x32xf32>
  return %a : tensor<32x32xf32>
}

!image = tensor<1x24x24x32xf32>
!filters = tensor<3x3x32x32xf32>

// CHECK-LABEL: @convolutions(
// CHECK: #codegen.cpu<winograd, tile = [6, 16], workgroup = [18, 16], window = 6, k_block = 32, rhs = streamed, prepack = true
// CHECK: #codegen.cpu<implicit_gemm, tile = [6, 16], workgroup = [96, 16], k_block = 288, rhs = packed>
// CHECK: #codegen.cpu<loop, tile = [16], {{.*}}, vector_dims = 1, prepack = true>
func.func @convolutions(%x: !image, %input: !filters) -> (!image, !image, !image) {
  %w = weir.weight "filters" : !filters
  %d = weir.weight "depthwise" : tensor<3x3x1x32xf32>
  %a = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1, feature_group_count = 1} : (!image, !filters) -> !image
  %b = stablehlo.convolution(%x, %input) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1, feature_group_count = 1} : (!image, !filters) -> !image
  %c = stablehlo.convolution(%x, %d) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1, feature_group_count = 32} : (!image, tensor<3x3x1x32xf32>) -> !image
  return %a, %b, %c : !image, !image, !image
}

// CHECK-LABEL: @a_transpose_is_tiled(
// CHECK: fusion.dispatch loop({{.*}} config(#codegen.cpu<transpose, tile = [64, 64], workgroup = [3]>)
func.func @a_transpose_is_tiled(%x: !x) -> tensor<768x120xf32> {
  %a = stablehlo.transpose %x, dims = [1, 0] : (!x) -> tensor<768x120xf32>
  return %a : tensor<768x120xf32>
}

// CHECK-LABEL: @reductions(
// CHECK: fusion.dispatch rows({{.*}} config(#codegen.cpu<rows, tile = [2], workgroup = [120]>)
// CHECK: fusion.dispatch columns({{.*}} config(#codegen.cpu<loop, tile = [64],
// CHECK: fusion.dispatch top_k({{.*}} config(#codegen.cpu<top_k, tile = [1], workgroup = [4]>)
func.func @reductions(%x: !x) -> (tensor<120xf32>, tensor<768xf32>, tensor<120x2xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (!x, tensor<f32>) -> tensor<120xf32>
  %b = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (!x, tensor<f32>) -> tensor<768xf32>
  %c:2 = chlo.top_k(%x, k = 2) : !x -> (tensor<120x2xf32>, tensor<120x2xi32>)
  return %a, %b, %c#0 : tensor<120xf32>, tensor<768xf32>, tensor<120x2xf32>
}
