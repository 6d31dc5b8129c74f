// RUN: weir-opt %s --weir-remove-dead-values | FileCheck %s

!f = tensor<f32>

// CHECK-LABEL: @loop_keeps_what_its_condition_and_its_used_results_need(
// CHECK:         while(%{{[a-z0-9]*}} = %arg0, %{{[a-z0-9]*}} = %arg2) :
// CHECK:         } do {
// CHECK-NEXT:      %[[TESTED:.*]] = stablehlo.exponential
// CHECK-NEXT:      %[[USED:.*]] = stablehlo.sine
// CHECK-NEXT:      stablehlo.return %[[TESTED]], %[[USED]] :
func.func @loop_keeps_what_its_condition_and_its_used_results_need(%x: !f, %y: !f, %z: !f) -> !f {
  %0:3 = stablehlo.while(%tested = %x, %dead = %y, %used = %z) : !f, !f, !f cond {
    %go = stablehlo.is_finite %tested : (!f) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %a = stablehlo.exponential %tested : !f
    %b = stablehlo.cosine %dead : !f
    %c = stablehlo.sine %used : !f
    stablehlo.return %a, %b, %c : !f, !f, !f
  }
  return %0#2 : !f
}
