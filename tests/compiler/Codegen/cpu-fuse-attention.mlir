// RUN: weir-opt %s --weir-place-on-devices --weir-form-dispatches \
// RUN:   --weir-fuse-attention --weir-configure --target=cpu | FileCheck %s

!head = tensor<32x16xf32>
!scores = tensor<32x32xf32>

// CHECK-LABEL: @two_dots_with_work_on_rows_between(
// CHECK-NEXT:    %[[RESULT:.*]] = fusion.dispatch attention(%arg0, %arg1, %arg2)
// CHECK-SAME:      #codegen.cpu<attention, tile = [6, 16], workgroup = [36, 16], k_block = 32, rhs = streamed,
// CHECK-SAME:      scores = <gemm, tile = [6, 16], k_block = 16, lhs = in_place, rhs = packed>, softmax = <rows, tile = [16]>>
// CHECK:           stablehlo.dot_general
// CHECK:           stablehlo.reduce
// CHECK:           stablehlo.dot_general
// CHECK:         return %[[RESULT]]
func.func @two_dots_with_work_on_rows_between(%q: !head, %k: !head, %v: !head) -> !head {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (!head, !head) -> !scores
  %sum = stablehlo.reduce(%s init: %zero) applies stablehlo.add across dimensions = [1] : (!scores, tensor<f32>) -> tensor<32xf32>
  %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<32xf32>) -> !scores
  %p = stablehlo.divide %s, %wide : !scores
  %r = stablehlo.dot_general %p, %v, contracting_dims = [1] x [0] : (!scores, !head) -> !head
  return %r : !head
}

// CHECK-LABEL: @the_probabilities_may_be_the_right_operand(
// CHECK-NEXT:    fusion.dispatch attention({{.*}}, swap = true, {{.*}} scores =
func.func @the_probabilities_may_be_the_right_operand(%q: !head, %k: !head, %v: !head) -> tensor<16x32xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (!head, !head) -> !scores
  %sum = stablehlo.reduce(%s init: %zero) applies stablehlo.add across dimensions = [1] : (!scores, tensor<f32>) -> tensor<32xf32>
  %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<32xf32>) -> !scores
  %p = stablehlo.divide %s, %wide : !scores
  %r = stablehlo.dot_general %v, %p, contracting_dims = [0] x [1] : (!head, !scores) -> tensor<16x32xf32>
  return %r : tensor<16x32xf32>
}

// CHECK-LABEL: @a_second_dot_that_sums_over_queries_stays_apart(
// CHECK:         fusion.dispatch contraction
// CHECK:         fusion.dispatch rows
// CHECK:         fusion.dispatch contraction
func.func @a_second_dot_that_sums_over_queries_stays_apart(%q: !head, %k: !head, %v: !head) -> !head {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (!head, !head) -> !scores
  %sum = stablehlo.reduce(%s init: %zero) applies stablehlo.add across dimensions = [1] : (!scores, tensor<f32>) -> tensor<32xf32>
  %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<32xf32>) -> !scores
  %p = stablehlo.divide %s, %wide : !scores
  %r = stablehlo.dot_general %p, %v, contracting_dims = [0] x [0] : (!scores, !head) -> !head
  return %r : !head
}

// CHECK-LABEL: @probabilities_that_are_returned_stay_apart(
// CHECK:         fusion.dispatch contraction
// CHECK:         fusion.dispatch rows
// CHECK:         fusion.dispatch contraction
func.func @probabilities_that_are_returned_stay_apart(%q: !head, %k: !head, %v: !head) -> (!head, !scores) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (!head, !head) -> !scores
  %sum = stablehlo.reduce(%s init: %zero) applies stablehlo.add across dimensions = [1] : (!scores, tensor<f32>) -> tensor<32xf32>
  %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<32xf32>) -> !scores
  %p = stablehlo.divide %s, %wide : !scores
  %r = stablehlo.dot_general %p, %v, contracting_dims = [1] x [0] : (!scores, !head) -> !head
  return %r, %p : !head, !scores
}
