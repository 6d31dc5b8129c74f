// RUN: weir-opt %s --weir-refuse-unsupported-ops --verify-diagnostics

!m = tensor<4x3xf32>

func.func @every_unsupported_op_is_reported(%x: !m) {
  // expected-error @+1 {{op 'stablehlo.unheard_of' is not supported}}
  %0 = stablehlo.unheard_of %x : !m
  %1:3 = stablehlo.custom_call @LuDecomposition(%x) : (!m) -> (!m, tensor<3xi32>, tensor<4xi32>)
  // expected-error @+2 {{custom call 'LuDecomposition' is not supported}}
  // expected-note @+1 {{it runs code outside the program}}
  %2:3 = stablehlo.custom_call @LuDecomposition(%x) : (!m) -> (!m, tensor<4xi32>, tensor<4xi32>)
  return
}
