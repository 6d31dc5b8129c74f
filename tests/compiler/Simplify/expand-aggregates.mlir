// RUN: weir-opt %s --weir-decompose --weir-expand-aggregates | FileCheck %s --implicit-check-not=stablehlo.tuple --implicit-check-not=stablehlo.complex

!v = tensor<4xf32>
!z = tensor<4xcomplex<f32>>

// CHECK-LABEL: @tuple_becomes_its_named_elements(
// CHECK-SAME:    %arg0: tensor<4xf32> {weir.name = "t[0]"}, %arg1: tensor<i1> {weir.name = "t[1][0]"})
// CHECK-NEXT:    return %arg0
func.func @tuple_becomes_its_named_elements(%t: tuple<!v, tuple<tensor<i1>>> {weir.name = "t"}) -> !v {
  %0 = stablehlo.get_tuple_element %t[0] : (tuple<!v, tuple<tensor<i1>>>) -> !v
  return %0 : !v
}

// CHECK-LABEL: @complex_is_pairs_at_the_boundary_and_parts_in_a_loop(
// CHECK-SAME:    %arg0: tensor<4x2xf32> {weir.type = tensor<4xcomplex<f32>>}
// CHECK:         stablehlo.while({{.*}}) : tensor<4xf32>, tensor<4xf32>
func.func @complex_is_pairs_at_the_boundary_and_parts_in_a_loop(%z: !z, %p: tensor<i1>) -> !z {
  %0 = stablehlo.while(%w = %z) : !z cond {
    stablehlo.return %p : tensor<i1>
  } do {
    %1 = stablehlo.negate %w : !z
    stablehlo.return %1 : !z
  }
  return %0 : !z
}
