// RUN: weir-opt %s --weir-lift-gathers | FileCheck %s

!layer = tensor<1x8x6xf32>

// CHECK-LABEL: @one_index_picks_from_the_decoded_stack(
// CHECK:         %[[ALL:.*]] = stablehlo.multiply {{.*}} : tensor<4x1x8x6xf32>
// CHECK:         %[[STACK:.*]] = stablehlo.reshape %[[ALL]]
// CHECK:         stablehlo.dynamic_slice %[[STACK]], %arg1
func.func @one_index_picks_from_the_decoded_stack(%x: tensor<8xf32>, %i: tensor<i32>) -> tensor<1x6xf32> {
  %q = weir.weight "q" : tensor<4x8x6xi8>
  %s = weir.weight "s" : tensor<4xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %q, %i, %c, %c, sizes = [1, 8, 6] : (tensor<4x8x6xi8>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x8x6xi8>
  %1 = stablehlo.dynamic_slice %s, %i, sizes = [1] : (tensor<4xf32>, tensor<i32>) -> tensor<1xf32>
  %2 = stablehlo.convert %0 : (tensor<1x8x6xi8>) -> !layer
  %3 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<1xf32>) -> !layer
  %4 = stablehlo.multiply %2, %3 : !layer
  %5 = stablehlo.dot_general %x, %4, contracting_dims = [0] x [1] : (tensor<8xf32>, !layer) -> tensor<1x6xf32>
  return %5 : tensor<1x6xf32>
}

// CHECK-LABEL: @two_indices_stay_apart(
// CHECK:         stablehlo.multiply {{.*}} : tensor<1x8x6xf32>
func.func @two_indices_stay_apart(%x: tensor<8xf32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<1x6xf32> {
  %q = weir.weight "q" : tensor<4x8x6xi8>
  %s = weir.weight "s" : tensor<4xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %q, %i, %c, %c, sizes = [1, 8, 6] : (tensor<4x8x6xi8>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x8x6xi8>
  %1 = stablehlo.dynamic_slice %s, %j, sizes = [1] : (tensor<4xf32>, tensor<i32>) -> tensor<1xf32>
  %2 = stablehlo.convert %0 : (tensor<1x8x6xi8>) -> !layer
  %3 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<1xf32>) -> !layer
  %4 = stablehlo.multiply %2, %3 : !layer
  %5 = stablehlo.dot_general %x, %4, contracting_dims = [0] x [1] : (tensor<8xf32>, !layer) -> tensor<1x6xf32>
  return %5 : tensor<1x6xf32>
}
