// RUN: weir-opt %s --weir-expand-ragged-dots | FileCheck %s
// RUN: weir-opt %s --weir-expand-ragged-dots --weir-raise-experts | FileCheck %s --check-prefix=RAISED

// CHECK-LABEL: @ragged_rows_are_copied_for_each_group(
// CHECK:         %[[ROWS:.*]] = stablehlo.select {{.*}} tensor<3x11x5xf32>
// CHECK:         stablehlo.dot_general %[[ROWS]], %arg1, contracting_dims = [2, 0] x [1, 0]
// RAISED-LABEL: @ragged_rows_are_copied_for_each_group(
// RAISED:         weir.expert_dot %arg0, %arg1, %{{.*}} batch_rank 0 :
func.func @ragged_rows_are_copied_for_each_group(%x: tensor<11x5xf32>, %w: tensor<3x5x7xf32>, %sizes: tensor<3xi32>) -> tensor<11x7xf32> {
  %0 = "chlo.ragged_dot"(%x, %w, %sizes) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (tensor<11x5xf32>, tensor<3x5x7xf32>, tensor<3xi32>) -> tensor<11x7xf32>
  return %0 : tensor<11x7xf32>
}

// CHECK-LABEL: @a_ragged_sum_is_a_batch_of_groups(
// CHECK:         stablehlo.dot_general {{.*}} batching_dims = [0] x [0], contracting_dims = [1] x [1]
// RAISED-LABEL: @a_ragged_sum_is_a_batch_of_groups(
// RAISED-NOT:     weir.expert_dot
func.func @a_ragged_sum_is_a_batch_of_groups(%x: tensor<11x5xf32>, %y: tensor<11x7xf32>, %sizes: tensor<3xi32>) -> tensor<3x5x7xf32> {
  %0 = "chlo.ragged_dot"(%x, %y, %sizes) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>}> : (tensor<11x5xf32>, tensor<11x7xf32>, tensor<3xi32>) -> tensor<3x5x7xf32>
  return %0 : tensor<3x5x7xf32>
}
