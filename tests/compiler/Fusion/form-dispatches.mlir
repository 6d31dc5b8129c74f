// RUN: weir-opt %s --weir-place-on-devices --weir-form-dispatches | FileCheck %s

!m = tensor<4x4xf32>

// CHECK-LABEL: @a_product_takes_its_consumers(
// CHECK-NEXT:    %[[R:.*]] = fusion.dispatch contraction(%arg0, %arg1)
// CHECK:           stablehlo.dot_general
// CHECK-NEXT:      stablehlo.tanh
// CHECK-NEXT:      stablehlo.add
// CHECK:         return %[[R]]
func.func @a_product_takes_its_consumers(%x: !m, %y: !m) -> !m {
  %a = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : (!m, !m) -> !m
  %b = stablehlo.tanh %a : !m
  %c = stablehlo.add %b, %x : !m
  return %c : !m
}

// CHECK-LABEL: @a_consumer_that_reads_other_positions_stays_out(
// CHECK-NEXT:    %[[A:.*]] = fusion.dispatch contraction(%arg0)
// CHECK:         fusion.dispatch loop(%[[A]])
func.func @a_consumer_that_reads_other_positions_stays_out(%x: !m) -> !m {
  %a = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (!m, !m) -> !m
  %b = stablehlo.transpose %a, dims = [1, 0] : (!m) -> !m
  %c = stablehlo.add %a, %b : !m
  return %c : !m
}

// CHECK-LABEL: @a_row_reduction_keeps_what_follows_from_it(
// CHECK-NEXT:    %[[R:.*]] = fusion.dispatch rows(%arg0) attributes {reusable = array<i64: 0, 0>
// CHECK:           stablehlo.divide
// CHECK:         return %[[R]]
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

// CHECK-LABEL: @each_dominant_op_gives_its_kind(
// CHECK-DAG:     fusion.dispatch columns(%arg0)
// CHECK-DAG:     fusion.dispatch update(%arg0, %arg1, %arg2) attributes {tied = array<i64: 0>
// CHECK-DAG:     fusion.dispatch top_k(%arg0)
func.func @each_dominant_op_gives_its_kind(%x: !m, %row: tensor<1x4xf32>, %i: tensor<i32>) -> (tensor<4xf32>, !m, tensor<4x2xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (!m, tensor<f32>) -> tensor<4xf32>
  %b = stablehlo.dynamic_update_slice %x, %row, %i, %i : (!m, tensor<1x4xf32>, tensor<i32>, tensor<i32>) -> !m
  %c, %d = chlo.top_k(%x, k = 2) : !m -> (tensor<4x2xf32>, tensor<4x2xi32>)
  return %a, %b, %c : tensor<4xf32>, !m, tensor<4x2xf32>
}
