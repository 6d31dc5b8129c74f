// RUN: weir-opt %s --weir-check-core --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @core_ops_pass(
// CHECK-NEXT:    chlo.erf
func.func @core_ops_pass(%x: tensor<f32>) -> tensor<f32> {
  %0 = chlo.erf %x : tensor<f32> -> tensor<f32>
  return %0 : tensor<f32>
}

// -----
func.func @error_names_the_user_of_a_complex_tensor(%x: tensor<f32>) {
  %z = stablehlo.complex %x, %x : tensor<complex<f32>>
  // expected-error @+1 {{'stablehlo.remainder' op is not supported for 'tensor<complex<f32>>'}}
  %0 = stablehlo.remainder %z, %z : tensor<complex<f32>>
  return
}
