// RUN: weir-opt %s --split-input-file --verify-diagnostics

func.func @f(%m: tensor<4x3xf32>, %v: tensor<4xf32>) {
  // expected-error @+1 {{V1: found 2 in feature_index}}
  %0 = "stablehlo.batch_norm_inference"(%m, %v, %v, %v, %v) {epsilon = 0.1 : f32, feature_index = 2} : (tensor<4x3xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %v: tensor<4xf32>) {
  // expected-error @+1 {{V2: a shape is [4], expected [3]}}
  %0 = "stablehlo.batch_norm_inference"(%m, %v, %v, %v, %v) {epsilon = 0.1 : f32, feature_index = 1} : (tensor<4x3xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>) {
  // expected-error @+1 {{V1: the number of columns is 3, expected 4}}
  %0 = stablehlo.cholesky %m : tensor<4x3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: found 1 in the rank}}
  %0 = "stablehlo.triangular_solve"(%v, %v) {left_side = false, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose ADJOINT>} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%q: tensor<4x4xf32>, %m: tensor<4x3xf32>) {
  // expected-error @+1 {{V2: the batch and order of b is [3], expected [4]}}
  %0 = "stablehlo.triangular_solve"(%q, %m) {left_side = false, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose ADJOINT>} : (tensor<4x4xf32>, tensor<4x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%z: tensor<4xcomplex<f32>>) {
  // expected-error @+1 {{V1: found 2 in the number of lengths}}
  %0 = stablehlo.fft %z, type = FFT, length = [4, 4] : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V2: the element type of the signal is 'f32'}}
  %0 = stablehlo.fft %v, type = FFT, length = [4] : (tensor<4xf32>) -> tensor<4xcomplex<f32>>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V3: the shape of the spectrum is [4], expected [3]}}
  %0 = stablehlo.fft %v, type = RFFT, length = [4] : (tensor<4xf32>) -> tensor<4xcomplex<f32>>
  return
}

// -----

func.func @f(%s: tensor<3xui64>) {
  // expected-error @+1 {{V1: found 3 in the state's shape, expected 2 to 2}}
  %0:2 = stablehlo.rng_bit_generator %s, algorithm = THREE_FRY : (tensor<3xui64>) -> (tensor<3xui64>, tensor<4xi32>)
  return
}

// -----

func.func @f(%i: tensor<i32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{V1: the distribution is 'NORMAL', expected UNIFORM}}
  %0 = stablehlo.rng %i, %i, %n, distribution = NORMAL : (tensor<i32>, tensor<i32>, tensor<4xi32>) -> tensor<4xi32>
  return
}
