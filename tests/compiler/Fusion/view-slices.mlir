// RUN: weir-opt %s --weir-place-on-devices --weir-form-dispatches --weir-view-slices | FileCheck %s

// CHECK-LABEL: @an_aligned_row_becomes_a_view(
// CHECK-NEXT:    %[[ROW:.*]] = fusion.view %arg0 at 128
// CHECK-NEXT:    fusion.dispatch loop(%[[ROW]])
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      stablehlo.tanh
func.func @an_aligned_row_becomes_a_view(%x: tensor<4x16xf32>) -> tensor<1x16xf32> {
  %a = stablehlo.slice %x [2:3, 0:16] : (tensor<4x16xf32>) -> tensor<1x16xf32>
  %b = stablehlo.tanh %a : tensor<1x16xf32>
  return %b : tensor<1x16xf32>
}

// CHECK-LABEL: @a_column_stays_a_slice(
// CHECK-NEXT:    fusion.dispatch loop(%arg0)
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      stablehlo.slice
func.func @a_column_stays_a_slice(%x: tensor<4x16xf32>) -> tensor<4x1xf32> {
  %a = stablehlo.slice %x [0:4, 0:1] : (tensor<4x16xf32>) -> tensor<4x1xf32>
  %b = stablehlo.tanh %a : tensor<4x1xf32>
  return %b : tensor<4x1xf32>
}
