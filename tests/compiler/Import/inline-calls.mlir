// RUN: weir-opt %s --weir-inline-calls | FileCheck %s --implicit-check-not=func.func

!f = tensor<f32>

// CHECK:      func.func @only_public_function_is_the_entry(
// CHECK-NEXT:   %[[ONCE:.*]] = stablehlo.sine %arg0
// CHECK-NEXT:   %[[TWICE:.*]] = stablehlo.sine %[[ONCE]]
// CHECK-NEXT:   return %[[TWICE]]
func.func @only_public_function_is_the_entry(%x: !f) -> !f {
  %0 = call @sine(%x) : (!f) -> !f
  %1 = stablehlo.composite "my.sine" %0 {decomposition = @sine} : (!f) -> !f
  return %1 : !f
}

func.func private @sine(%x: !f) -> !f {
  %0 = stablehlo.sine %x : !f
  return %0 : !f
}
