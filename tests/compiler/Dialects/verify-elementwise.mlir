// RUN: weir-opt %s --split-input-file --verify-diagnostics

func.func @f(%v: tensor<4xf32>, %w: tensor<3xf32>) {
  // expected-error @+1 {{same shape}}
  %0 = stablehlo.add %v, %w : (tensor<4xf32>, tensor<3xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%n: tensor<4xi32>) {
  // expected-error @+1 {{must be statically shaped tensor of floating-point or complex}}
  %0 = stablehlo.sine %n : tensor<4xi32>
  return
}

// -----

func.func @f(%z: tensor<4xcomplex<f32>>) {
  // expected-error @+1 {{V1: the type of the real part is}}
  %0 = stablehlo.abs %z : tensor<4xcomplex<f32>>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: the type of the real part is}}
  %0 = stablehlo.complex %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xcomplex<f64>>
  return
}

// -----

func.func @f(%z: tensor<4xcomplex<f32>>) {
  // expected-error @+1 {{V1: the type of the real part is}}
  %0 = stablehlo.real %z : (tensor<4xcomplex<f32>>) -> tensor<4xf64>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: the shape is [4, 3], expected [4, 4]}}
  %0 = stablehlo.bitcast_convert %v : (tensor<4xf32>) -> tensor<4x3xi8>
  return
}

// -----

func.func @f(%n: tensor<4xi32>) {
  // expected-error @+1 {{V1: the comparison is TOTALORDER, expected SIGNED}}
  %0 = stablehlo.compare LT, %n, %n, TOTALORDER : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi1>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{expected a format such as e5m10}}
  %0 = stablehlo.reduce_precision %v, format = m5 : tensor<4xf32>
  return
}

// -----

func.func @f(%w: tensor<3xf32>, %v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V1: the shape of the minimum is [3], expected [4]}}
  %0 = stablehlo.clamp %w, %v, %f : (tensor<3xf32>, tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: the type of the body is}}
  %0 = "stablehlo.map"(%v) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {dimensions = array<i64: 0>} : (tensor<4xf32>) -> tensor<4xf32>
  return
}
