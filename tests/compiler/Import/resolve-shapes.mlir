// RUN: weir-opt %s --weir-resolve-shapes | FileCheck %s

// CHECK-LABEL: @implicit_broadcast_aligns_last_dimensions(
// CHECK:         %[[ROW:.*]] = stablehlo.broadcast_in_dim %arg1, dims = [1]
// CHECK-NEXT:    stablehlo.add %{{.*}}, %[[ROW]] : tensor<2x3xf32>
func.func @implicit_broadcast_aligns_last_dimensions(%m: tensor<2x3xf32>, %v: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = chlo.broadcast_add %m, %v : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// CHECK-LABEL: @slice_with_unit_strides_may_start_anywhere(
// CHECK:         %[[START:.*]] = stablehlo.reshape %{{.*}} -> tensor<i32>
// CHECK-NEXT:    stablehlo.dynamic_slice %arg0, %[[START]], sizes = [2]
func.func @slice_with_unit_strides_may_start_anywhere(%x: tensor<8xf32>, %i: tensor<1xi32>) -> tensor<2xf32> {
  %one = stablehlo.constant dense<1> : tensor<1xi32>
  %0 = stablehlo.real_dynamic_slice %x, %i, %i, %one
      : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
