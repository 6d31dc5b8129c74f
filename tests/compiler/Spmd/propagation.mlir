// RUN: weir-opt %s --weir-partition | FileCheck %s --implicit-check-not=spmd.collective
// Propagation shows in the signature: each type is that of one device's shard.

!t = tensor<8x6xf32>
module attributes {spmd.mesh_size = 4} {

// CHECK-LABEL: @forward_through_a_transpose(
// CHECK-SAME:    -> (tensor<6x4xf32> {spmd.tiling = #spmd.tiling<[1, 2] on[0, 0, 1, 1]>
func.func @forward_through_a_transpose(%x: !t) -> tensor<6x8xf32> {
  %a = spmd.constrain %x <[2, 1] on [0, 0, 1, 1]> : !t
  %b = stablehlo.transpose %a, dims = [1, 0] : (!t) -> tensor<6x8xf32>
  return %b : tensor<6x8xf32>
}

// CHECK-LABEL: @backward_to_both_inputs(
// CHECK-SAME:    %arg0: tensor<8x3xf32>
// CHECK-SAME:    %arg1: tensor<8x3xf32>
func.func @backward_to_both_inputs(%x: !t, %y: !t) -> !t {
  %a = stablehlo.add %x, %y : !t
  %b = spmd.constrain %a <[1, 2] on [0, 1, 0, 1]> : !t
  return %b : !t
}

// CHECK-LABEL: @a_product_takes_an_axis_from_each_operand(
// CHECK-SAME:    -> (tensor<4x3xf32> {spmd.tiling = #spmd.tiling<[2, 2] on[0, 1, 2, 3]>
func.func @a_product_takes_an_axis_from_each_operand(%x: !t, %y: tensor<6x6xf32>) -> !t {
  %a = spmd.constrain %x <[2, 1] on [0, 0, 1, 1]> : !t
  %b = spmd.constrain %y <[1, 2] on [0, 1, 0, 1]> : tensor<6x6xf32>
  %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (!t, tensor<6x6xf32>) -> !t
  return %c : !t
}

// CHECK-LABEL: @a_reshape_keeps_the_axis_on_the_major_factor(
// CHECK:         stablehlo.reshape {{.*}} (tensor<4x6xf32>) -> tensor<2x2x6xf32>
func.func @a_reshape_keeps_the_axis_on_the_major_factor(%x: !t) -> tensor<4x2x6xf32> {
  %a = spmd.constrain %x <[2, 1] on [0, 0, 1, 1]> : !t
  %b = stablehlo.reshape %a : (!t) -> tensor<4x2x6xf32>
  return %b : tensor<4x2x6xf32>
}

// CHECK-LABEL: @only_an_open_dimension_gains_an_axis(
// CHECK-SAME:    %arg0: tensor<4x3xf32>
// CHECK-SAME:    %arg1: tensor<8x3xf32>
func.func @only_an_open_dimension_gains_an_axis(%x: !t, %y: !t) -> !t {
  %a = spmd.constrain %x <[2, 1] on [0, 0, 1, 1] open 1> : !t
  %b = spmd.constrain %y <[1, 2] on [0, 1, 0, 1]> : !t
  %c = stablehlo.add %a, %b : !t
  return %c : !t
}

// CHECK-LABEL: @around_a_loop_to_its_initial_value(
// CHECK-SAME:    %arg0: tensor<4x6xf32>
// CHECK:         weir.repeat 3(%arg0) : tensor<4x6xf32>
func.func @around_a_loop_to_its_initial_value(%x: !t, %y: !t) -> !t {
  %a = spmd.constrain %y <[2, 1] on [0, 0, 1, 1]> : !t
  %r = weir.repeat 3(%x) : !t {
  ^bb0(%carried: !t):
    %next = stablehlo.add %carried, %a : !t
    stablehlo.return %next : !t
  }
  return %r : !t
}

// CHECK-LABEL: @from_a_donated_input_to_its_result(
// CHECK-SAME:    %arg1: tensor<4x6xf32>
// CHECK:         stablehlo.sine %arg1 : tensor<4x6xf32>
func.func @from_a_donated_input_to_its_result(%x: !t {weir.donated = 0}, %y: !t) -> !t {
  %a = spmd.constrain %x <[2, 1] on [0, 0, 1, 1]> : !t
  %b = stablehlo.sine %y : !t
  return %b : !t
}

}
