// RUN: weir-opt %s --weir-count-initial-values-once | FileCheck %s

!f = tensor<f32>
!v = tensor<8xf32>

// CHECK-LABEL: @sum_starts_from_zero_and_adds_its_initial_value_last(
// CHECK-NEXT:    %[[ZERO:.*]] = stablehlo.constant dense<-0.0
// CHECK-NEXT:    %[[SUM:.*]] = stablehlo.reduce(%arg0 init: %[[ZERO]])
// CHECK-NEXT:    stablehlo.add %arg1, %[[SUM]]
func.func @sum_starts_from_zero_and_adds_its_initial_value_last(%x: !v, %init: !f) -> !f {
  %0 = stablehlo.reduce(%x init: %init) applies stablehlo.add across dimensions = [0] : (!v, !f) -> !f
  return %0 : !f
}

// CHECK-LABEL: @maximum_keeps_its_initial_value(
// CHECK-NEXT:    %[[MAX:.*]] = stablehlo.reduce(%arg0 init: %arg1)
// CHECK-NEXT:    return %[[MAX]]
func.func @maximum_keeps_its_initial_value(%x: !v, %init: !f) -> !f {
  %0 = stablehlo.reduce(%x init: %init) applies stablehlo.maximum across dimensions = [0] : (!v, !f) -> !f
  return %0 : !f
}

// CHECK-LABEL: @body_with_no_identity_gets_flags(
// CHECK:         %[[R:.*]]:2 = stablehlo.reduce{{.*}} -> (tensor<f32>, tensor<i1>)
// CHECK:         %[[TOTAL:.*]] = stablehlo.atan2 %arg1, %[[R]]#0
// CHECK-NEXT:    stablehlo.select %[[R]]#1, %[[TOTAL]], %arg1
func.func @body_with_no_identity_gets_flags(%x: !v, %init: !f) -> !f {
  %0 = stablehlo.reduce(%x init: %init) applies stablehlo.atan2 across dimensions = [0] : (!v, !f) -> !f
  return %0 : !f
}
