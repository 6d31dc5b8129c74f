// The forms that later stages rely on. End-to-end tests check the numbers.
// RUN: weir-opt %s --weir-decompose | FileCheck %s

!f = tensor<f32>
!v = tensor<4xf32>

// CHECK-LABEL: @predicate_gets_the_shape_of_the_result(
func.func @predicate_gets_the_shape_of_the_result(%p: tensor<i1>, %x: !v) -> !v {
  // CHECK: %[[P:.*]] = stablehlo.broadcast_in_dim %arg0
  // CHECK: select %[[P]]
  %0 = stablehlo.select %p, %x, %x : tensor<i1>, !v
  return %0 : !v
}

// CHECK-LABEL: @false_branch_is_the_first_case(
func.func @false_branch_is_the_first_case(%p: tensor<i1>, %x: !v, %y: !v) -> !v {
  // CHECK: stablehlo.case
  // CHECK-NEXT: return %arg2
  %0 = "stablehlo.if"(%p) ({
    stablehlo.return %x : !v
  }, {
    stablehlo.return %y : !v
  }) : (tensor<i1>) -> !v
  return %0 : !v
}

// CHECK-LABEL: @window_is_neither_cropped_nor_reversed(
func.func @window_is_neither_cropped_nor_reversed(%x: tensor<1x1x5xf32>, %k: tensor<1x1x2xf32>) -> tensor<1x1x7xf32> {
  // CHECK: %[[X:.*]] = stablehlo.pad %arg0, %{{.*}}, low = [0, 0, -1], high = [0, 0, 0], interior = [0, 0, 1]
  // CHECK: %[[K:.*]] = stablehlo.reverse %arg1, dims = [2]
  // CHECK: convolution(%[[X]], %[[K]]) {{.*}} pad = {{\[\[}}0, 0]], lhs_dilate = [1], rhs_dilate = [1]}
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
      window = {pad = [[-1, 0]], lhs_dilate = [2], reverse = [true]}
      {batch_group_count = 1, feature_group_count = 1} : (tensor<1x1x5xf32>, tensor<1x1x2xf32>) -> tensor<1x1x7xf32>
  return %0 : tensor<1x1x7xf32>
}

// CHECK-LABEL: @narrow_float_is_rounded_once(
func.func @narrow_float_is_rounded_once(%x: tensor<bf16>) -> tensor<bf16> {
  // CHECK-NEXT: convert %arg0 : (tensor<bf16>) -> tensor<f32>
  // CHECK-NOT: bf16
  // CHECK: convert %{{.*}} : (tensor<f32>) -> tensor<bf16>
  %0 = chlo.sinh %x : tensor<bf16> -> tensor<bf16>
  return %0 : tensor<bf16>
}

// CHECK-LABEL: @long_transform_is_made_of_short_products(
func.func @long_transform_is_made_of_short_products(%z: tensor<4096xcomplex<f32>>) -> tensor<4096xcomplex<f32>> {
  // CHECK-COUNT-8: dot_general {{.*}} : (tensor<64x64xf32>, tensor<64x64xf32>)
  // CHECK-NOT: dot_general
  %0 = stablehlo.fft %z, type = FFT, length = [4096] : (tensor<4096xcomplex<f32>>) -> tensor<4096xcomplex<f32>>
  return %0 : tensor<4096xcomplex<f32>>
}

// CHECK-LABEL: @lu_factors_take_one_iteration_for_each_pivot(
// CHECK:         weir.repeat 3
func.func @lu_factors_take_one_iteration_for_each_pivot(%a: tensor<4x3xf32>) -> tensor<4x3xf32> {
  %0:3 = stablehlo.custom_call @LuDecomposition(%a) : (tensor<4x3xf32>) -> (tensor<4x3xf32>, tensor<3xi32>, tensor<4xi32>)
  return %0#0 : tensor<4x3xf32>
}
