// RUN: weir-opt %s --weir-resolve-scans | FileCheck %s

!f = tensor<f32>

// CHECK-LABEL: @running_sum_is_a_window_padded_in_front(
// CHECK:         %[[SUMS:.*]] = "stablehlo.reduce_window"(%arg0, {{.*}} padding = dense<{{\[\[}}7, 0]]> {{.*}} window_dimensions = array<i64: 8>
// CHECK:           stablehlo.add
// CHECK:         stablehlo.slice %[[SUMS]] [7:8]
func.func @running_sum_is_a_window_padded_in_front(%x: tensor<8xf32>) -> (tensor<8xf32>, !f) {
  %zero = stablehlo.constant dense<0.0> : !f
  %0:2 = chlo.scan(%x) inits (%zero) dimension=0 attributes {is_associative = true} {
  ^bb0(%element: !f, %carry: !f):
    %1 = stablehlo.add %element, %carry : !f
    stablehlo.return %1, %1 : !f, !f
  } : (tensor<8xf32>, !f) -> (tensor<8xf32>, !f)
  return %0#0, %0#1 : tensor<8xf32>, !f
}
