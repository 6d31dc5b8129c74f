// RUN: weir-opt %s --weir-decompose --weir-place-on-devices --weir-form-dispatches --weir-remove-fusion-barriers | FileCheck %s

// CHECK-LABEL: @a_barrier_leaves_two_dispatches_in_a_row(
// CHECK-NEXT:    %[[A:.*]] = fusion.dispatch loop(%arg0)
// CHECK:           fusion.yield
// CHECK-NEXT:    }
// CHECK-NEXT:    fusion.dispatch loop(%[[A]])
func.func @a_barrier_leaves_two_dispatches_in_a_row(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = stablehlo.tanh %x : tensor<4xf32>
  %b = stablehlo.optimization_barrier %a : tensor<4xf32>
  %c = stablehlo.tanh %b : tensor<4xf32>
  return %c : tensor<4xf32>
}
