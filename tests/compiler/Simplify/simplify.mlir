// RUN: weir-opt %s --weir-simplify | FileCheck %s

!m = tensor<2x3xf32>
!t = tensor<3x2xf32>

// CHECK-LABEL: @opposite_transposes_cancel(
// CHECK-NEXT:    return %arg0
func.func @opposite_transposes_cancel(%x: !m) -> !m {
  %a = stablehlo.transpose %x, dims = [1, 0] : (!m) -> !t
  %b = stablehlo.transpose %a, dims = [1, 0] : (!t) -> !m
  return %b : !m
}

// CHECK-LABEL: @times_one_goes_but_plus_zero_stays_for_the_sign(
// CHECK-NEXT:    %[[ZERO:.*]] = stablehlo.constant dense<0.0
// CHECK-NEXT:    stablehlo.add %arg0, %[[ZERO]]
func.func @times_one_goes_but_plus_zero_stays_for_the_sign(%x: !m) -> !m {
  %one = stablehlo.constant dense<1.0> : !m
  %zero = stablehlo.constant dense<0.0> : !m
  %a = stablehlo.multiply %one, %x : !m
  %b = stablehlo.add %a, %zero : !m
  return %b : !m
}

// CHECK-LABEL: @work_is_done_before_a_broadcast(
// CHECK-NEXT:    stablehlo.sine %arg0 : tensor<3xf32>
// CHECK-NEXT:    stablehlo.broadcast_in_dim
func.func @work_is_done_before_a_broadcast(%x: tensor<3xf32>) -> !m {
  %a = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<3xf32>) -> !m
  %b = stablehlo.sine %a : !m
  return %b : !m
}

// CHECK-LABEL: @a_transposed_product_swaps_its_operands(
// CHECK-NEXT:    stablehlo.dot_general %arg1, %arg0, contracting_dims = [0] x [1]
// CHECK-NEXT:    return
func.func @a_transposed_product_swaps_its_operands(%x: !m, %y: tensor<3x3xf32>) -> !t {
  %a = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : (!m, tensor<3x3xf32>) -> !m
  %b = stablehlo.transpose %a, dims = [1, 0] : (!m) -> !t
  return %b : !t
}
