// RUN: weir-opt %s --weir-raise-experts | FileCheck %s

#matrices = #stablehlo.gather<offset_dims = [1, 2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>
!w = tensor<4x32x48xf32>
!picked = tensor<2x32x48xf32>

// CHECK-LABEL: @a_row_is_repeated_for_each_of_its_experts(
// CHECK:         %[[ROWS:.*]] = stablehlo.broadcast_in_dim %arg0, dims = [1]
// CHECK:         weir.expert_dot %[[ROWS]], %arg1, %{{.*}} batch_rank 0 {in_range}
func.func @a_row_is_repeated_for_each_of_its_experts(%x: tensor<32xf32>, %w: !w, %e: tensor<2xi32>) -> tensor<2x48xf32> {
  %0 = "stablehlo.gather"(%w, %e) <{dimension_numbers = #matrices, slice_sizes = array<i64: 1, 32, 48>}> : (!w, tensor<2xi32>) -> !picked
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [0] x [1] : (tensor<32xf32>, !picked) -> tensor<2x48xf32>
  return %1 : tensor<2x48xf32>
}

// CHECK-LABEL: @a_sum_over_the_experts_comes_after_the_product(
// CHECK:         %[[EACH:.*]] = weir.expert_dot %arg0, %arg1, {{.*}} -> tensor<2x48xf32>
// CHECK:         stablehlo.reduce{{.*}}%[[EACH]]
func.func @a_sum_over_the_experts_comes_after_the_product(%x: tensor<2x32xf32>, %w: !w, %e: tensor<2xi32>) -> tensor<48xf32> {
  %0 = "stablehlo.gather"(%w, %e) <{dimension_numbers = #matrices, slice_sizes = array<i64: 1, 32, 48>}> : (!w, tensor<2xi32>) -> !picked
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [0, 1] x [0, 1] : (tensor<2x32xf32>, !picked) -> tensor<48xf32>
  return %1 : tensor<48xf32>
}

// CHECK-LABEL: @a_lookup_times_a_larger_matrix_stays_one_product(
// CHECK-NOT:     weir.expert_dot
func.func @a_lookup_times_a_larger_matrix_stays_one_product(%x: tensor<48x500xf32>, %w: !w, %e: tensor<2xi32>) -> tensor<2x32x500xf32> {
  %0 = "stablehlo.gather"(%w, %e) <{dimension_numbers = #matrices, slice_sizes = array<i64: 1, 32, 48>}> : (!w, tensor<2xi32>) -> !picked
  %1 = stablehlo.dot_general %0, %x, contracting_dims = [2] x [0] : (!picked, tensor<48x500xf32>) -> tensor<2x32x500xf32>
  return %1 : tensor<2x32x500xf32>
}
