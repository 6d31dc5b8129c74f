// RUN: weir-opt %s --weir-resolve-custom-calls | FileCheck %s

!v = tensor<8xf32>
!f = tensor<f32>

// CHECK-LABEL: @wrappers_become_ops_and_hints_vanish(
// CHECK-NEXT:    %[[ERF:.*]] = chlo.erf %arg0
// CHECK-NEXT:    %[[MOVED:.*]] = weir.transfer %[[ERF]] to 1
// CHECK-NEXT:    return %[[MOVED]]
func.func @wrappers_become_ops_and_hints_vanish(%x: !v) -> !v {
  %0 = stablehlo.custom_call @mhlo.erf(%x) : (!v) -> !v
  %1 = stablehlo.custom_call @Sharding(%0) : (!v) -> !v
  %2 = stablehlo.composite "weir.transfer" %1 {composite_attributes = {device = 1}, decomposition = @f} : (!v) -> !v
  return %2 : !v
}

// CHECK-LABEL: @approximate_top_k_is_a_sort(
// CHECK-NEXT:    %[[SORTED:.*]] = "stablehlo.sort"(%arg0)
// CHECK:           call @greater
// CHECK:         stablehlo.slice %[[SORTED]] [0:3]
func.func @approximate_top_k_is_a_sort(%x: !v, %init: !f) -> tensor<3xf32> {
  %0 = stablehlo.custom_call @ApproxTopK(%x, %init)
      {called_computations = [@greater], mhlo.backend_config = {reduction_dim = 0}} : (!v, !f) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
func.func private @greater(!f, !f) -> tensor<i1>
