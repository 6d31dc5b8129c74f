// RUN: weir-opt %s --weir-choose-platform | FileCheck %s

!f = tensor<f32>

// CHECK-LABEL: @platform_with_a_library_call_is_skipped(%arg0: tensor<f32>)
// CHECK:         %[[ROOT:.*]] = stablehlo.sqrt %arg0
// CHECK-NEXT:    return %[[ROOT]]
func.func @platform_with_a_library_call_is_skipped(%platform: tensor<i32> {jax.global_constant = "_platform_index"}, %x: !f) -> !f {
  %0 = "stablehlo.case"(%platform) ({
    %1 = stablehlo.custom_call @lapack_spotrf(%x) : (!f) -> !f
    stablehlo.return %1 : !f
  }, {
    %1 = stablehlo.sqrt %x : !f
    stablehlo.return %1 : !f
  }) : (tensor<i32>) -> !f
  return %0 : !f
}
