// RUN: weir-opt %s --weir-place-on-devices --weir-form-dispatches | FileCheck %s

!m = tensor<4x4xf32>

// CHECK-LABEL: @a_product_takes_its_consumers(
// CHECK:         fusion.dispatch
// CHECK-NOT:     fusion.dispatch
// CHECK:         return
func.func @a_product_takes_its_consumers(%x: !m, %y: !m) -> !m {
  %a = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : (!m, !m) -> !m
  %b = stablehlo.tanh %a : !m
  %c = stablehlo.add %b, %x : !m
  return %c : !m
}

// CHECK-LABEL: @a_consumer_that_reads_other_positions_stays_out(
// CHECK-COUNT-2: fusion.dispatch
func.func @a_consumer_that_reads_other_positions_stays_out(%x: !m) -> !m {
  %a = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (!m, !m) -> !m
  %b = stablehlo.transpose %a, dims = [1, 0] : (!m) -> !m
  %c = stablehlo.add %a, %b : !m
  return %c : !m
}

// CHECK-LABEL: @a_row_reduction_keeps_what_follows_from_it(
// CHECK:         fusion.dispatch rows(%arg0) attributes {reusable = array<i64: 0, 0>
// CHECK-NOT:     fusion.dispatch
// CHECK:         return
func.func @a_row_reduction_keeps_what_follows_from_it(%x: !m) -> !m {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (!m, tensor<f32>) -> tensor<4xf32>
  %b = stablehlo.broadcast_in_dim %a, dims = [0] : (tensor<4xf32>) -> !m
  %c = stablehlo.divide %x, %b : !m
  return %c : !m
}

// CHECK-LABEL: @whole_rows_are_a_view(
// CHECK-NEXT:    fusion.view %arg0 at 16
// CHECK-NEXT:    return
func.func @whole_rows_are_a_view(%x: !m) -> tensor<2x4xf32> {
  %a = stablehlo.slice %x [1:3, 0:4] : (!m) -> tensor<2x4xf32>
  return %a : tensor<2x4xf32>
}
