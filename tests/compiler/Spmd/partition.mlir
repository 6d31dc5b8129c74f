// RUN: weir-opt %s --weir-partition | FileCheck %s --implicit-check-not=spmd.collective

!t = tensor<8x8xf32>
module attributes {spmd.mesh_size = 2} {

// CHECK-LABEL: @a_contraction_sharded_along_k_ends_in_an_all_reduce(
// CHECK:         %[[PARTIAL:.*]] = stablehlo.dot_general {{.*}} (tensor<8x32xf32>, tensor<32x8xf32>) -> tensor<8x8xf32>
// CHECK-NEXT:    %[[SUM:.*]] = spmd.collective all_reduce add %[[PARTIAL]] by 2 of [0, 1] {{.*}}"partial results of dot_general"
// CHECK-NEXT:    return %[[SUM]]
func.func @a_contraction_sharded_along_k_ends_in_an_all_reduce(
    %x: tensor<8x64xf32>, %y: tensor<64x8xf32>) -> !t {
  %a = spmd.constrain %x <[1, 2] on [0, 1]> : tensor<8x64xf32>
  %b = spmd.constrain %y <[2, 1] on [0, 1]> : tensor<64x8xf32>
  %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<8x64xf32>, tensor<64x8xf32>) -> !t
  return %c : !t
}

// CHECK-LABEL: @a_sharded_result_makes_that_a_reduce_scatter(
// CHECK:         stablehlo.dot_general {{.*}} (tensor<8x32xf32>, tensor<32x8xf32>) -> tensor<8x8xf32>
// CHECK:         spmd.collective reduce_scatter add {{.*}} tensor<2x4x8xf32> -> tensor<4x8xf32>
func.func @a_sharded_result_makes_that_a_reduce_scatter(
    %x: tensor<8x64xf32>, %y: tensor<64x8xf32>) -> !t {
  %a = spmd.constrain %x <[1, 2] on [0, 1]> : tensor<8x64xf32>
  %b = spmd.constrain %y <[2, 1] on [0, 1]> : tensor<64x8xf32>
  %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<8x64xf32>, tensor<64x8xf32>) -> !t
  %d = spmd.constrain %c <[2, 1] on [0, 1]> : !t
  return %d : !t
}

// CHECK-LABEL: @the_smaller_operand_is_the_one_that_is_resharded(
// CHECK:         spmd.collective all_gather none %arg1 {{.*}}"operand 1 of dot_general"
// CHECK:         stablehlo.dot_general %arg0, {{.*}} (tensor<32x8xf32>, tensor<8x8xf32>) -> tensor<32x8xf32>
func.func @the_smaller_operand_is_the_one_that_is_resharded(%x: tensor<64x8xf32>, %y: !t) -> tensor<64x8xf32> {
  %a = spmd.constrain %x <[2, 1] on [0, 1]> : tensor<64x8xf32>
  %b = spmd.constrain %y <[1, 2] on [0, 1]> : !t
  %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<64x8xf32>, !t) -> tensor<64x8xf32>
  return %c : tensor<64x8xf32>
}

// CHECK-LABEL: @users_of_a_replicated_value_share_one_all_gather(
// CHECK:         spmd.collective all_gather none %arg0 by 2 of [0, 1] {{.*}} tensor<4x8xf32> -> tensor<2x4x8xf32>
// CHECK:         return %[[WHOLE:.*]], %[[WHOLE]] : tensor<8x8xf32>, tensor<8x8xf32>
func.func @users_of_a_replicated_value_share_one_all_gather(%x: !t) -> (!t, !t) {
  %a = spmd.constrain %x <[2, 1] on [0, 1]> : !t
  %b = spmd.constrain %a <[1, 1] on [0, 0]> : !t
  %c = spmd.constrain %a <[1, 1] on [0, 0]> : !t
  return %b, %c : !t, !t
}

// CHECK-LABEL: @moving_an_axis_to_another_dimension_is_an_all_to_all(
// CHECK:         spmd.collective all_to_all none {{.*}} tensor<2x4x4xf32> -> tensor<2x4x4xf32>
// CHECK:         return %{{.*}} : tensor<8x4xf32>
func.func @moving_an_axis_to_another_dimension_is_an_all_to_all(%x: !t) -> !t {
  %a = spmd.constrain %x <[2, 1] on [0, 1]> : !t
  %b = spmd.constrain %a <[1, 2] on [0, 1]> : !t
  return %b : !t
}

// CHECK-LABEL: @sharding_a_replicated_value_is_a_slice(
// CHECK:         %[[OFFSET:.*]] = spmd.per_device dense<[0, 4]>
// CHECK:         stablehlo.dynamic_slice %arg0, %[[OFFSET]], {{.*}} -> tensor<4x8xf32>
func.func @sharding_a_replicated_value_is_a_slice(%x: !t) -> !t {
  %a = spmd.constrain %x <[1, 1] on [0, 0]> : !t
  %b = spmd.constrain %a <[2, 1] on [0, 1]> : !t
  return %b : !t
}

// Each device needs one element of the other's, and no padding is left.
// CHECK-LABEL: @a_window_exchanges_only_its_halo(
// CHECK:         spmd.collective permute none {{.*}} of [1, 0] {{.*}}"halo of reduce_window"} : tensor<1xf32> -> tensor<1xf32>
// CHECK:         stablehlo.reduce_window{{.*}}padding = dense<0>
// CHECK:         (tensor<34xf32>, tensor<f32>) -> tensor<32xf32>
func.func @a_window_exchanges_only_its_halo(%x: tensor<64xf32>) -> tensor<64xf32> {
  %a = spmd.constrain %x <[2] on [0, 1]> : tensor<64xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %b = "stablehlo.reduce_window"(%a, %zero) <{window_dimensions = array<i64: 3>,
      padding = dense<1> : tensor<1x2xi64>}> ({
  ^bb0(%l: tensor<f32>, %r: tensor<f32>):
    %sum = stablehlo.add %l, %r : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<64xf32>, tensor<f32>) -> tensor<64xf32>
  return %b : tensor<64xf32>
}

// CHECK-LABEL: @the_padding_of_uneven_shards_stays_out_of_a_sum(
// CHECK-SAME:    %arg0: tensor<4xf32>
// CHECK:         spmd.per_device dense<[0, 4]>
// CHECK:         stablehlo.constant dense<7>
// CHECK:         %[[INSIDE:.*]] = stablehlo.compare {{ *}}LT
// CHECK:         %[[MASKED:.*]] = stablehlo.select %[[INSIDE]], %arg0,
// CHECK:         stablehlo.reduce{{.*}}%[[MASKED]]
// CHECK:         spmd.collective all_reduce add
func.func @the_padding_of_uneven_shards_stays_out_of_a_sum(%x: tensor<7xf32>) -> tensor<f32> {
  %a = spmd.constrain %x <[2] on [0, 1]> : tensor<7xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %b = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<7xf32>, tensor<f32>) -> tensor<f32>
  return %b : tensor<f32>
}

// CHECK-LABEL: @an_all_gather_of_uneven_shards_drops_the_padding(
// CHECK:         spmd.collective all_gather {{.*}} tensor<4x8xf32> -> tensor<2x4x8xf32>
// CHECK:         stablehlo.slice {{.*}} (tensor<8x8xf32>) -> tensor<7x8xf32>
func.func @an_all_gather_of_uneven_shards_drops_the_padding(%x: tensor<7x8xf32>) -> tensor<7x8xf32> {
  %a = spmd.constrain %x <[2, 1] on [0, 1]> : tensor<7x8xf32>
  %b = spmd.constrain %a <[1, 1] on [0, 0]> : tensor<7x8xf32>
  return %b : tensor<7x8xf32>
}

}
