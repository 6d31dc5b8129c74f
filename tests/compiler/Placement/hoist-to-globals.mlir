// RUN: weir-opt %s --weir-place-on-devices --weir-hoist-to-globals | FileCheck %s

!v = tensor<2xf32>

// CHECK:       fusion.global @[[GLOBAL:[a-z_0-9]+]]
// CHECK-NEXT:    stablehlo.constant
// CHECK-NEXT:    stablehlo.sine
// CHECK-NOT:   fusion.global

// CHECK-LABEL: @work_that_needs_no_input_is_done_at_load(
// CHECK-NEXT:    fusion.load @[[GLOBAL]]
// CHECK-NEXT:    stablehlo.add
func.func @work_that_needs_no_input_is_done_at_load(%x: !v) -> !v {
  %c = stablehlo.constant dense<[1.0, 2.0]> : !v
  %a = stablehlo.sine %c : !v
  %b = stablehlo.add %x, %a : !v
  return %b : !v
}

// CHECK-LABEL: @functions_share_equal_values(
// CHECK-NEXT:    fusion.load @[[GLOBAL]]
func.func @functions_share_equal_values(%x: !v) -> !v {
  %c = stablehlo.constant dense<[1.0, 2.0]> : !v
  %a = stablehlo.sine %c : !v
  %b = stablehlo.multiply %x, %a : !v
  return %b : !v
}
