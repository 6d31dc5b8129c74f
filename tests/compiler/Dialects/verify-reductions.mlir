// RUN: weir-opt %s --split-input-file --verify-diagnostics

func.func @f(%v: tensor<4xf32>, %i: tensor<i32>) {
  // expected-error @+1 {{V1: the element type of an initial value is 'i32', expected 'f32'}}
  %0 = "stablehlo.reduce"(%v, %i) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {dimensions = array<i64: 0>} : (tensor<4xf32>, tensor<i32>) -> tensor<f32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V2: the type of the body is}}
  %0 = "stablehlo.reduce"(%v, %f) ({
  ^bb0(%a0: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {dimensions = array<i64: 0>} : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V3: found 0 twice in dimensions}}
  %0 = "stablehlo.reduce"(%v, %f) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {dimensions = array<i64: 0, 0>} : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V4: the shape of a result is [4], expected []}}
  %0 = "stablehlo.reduce"(%v, %f) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {dimensions = array<i64: 0>} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V3: found 0 in the strides}}
  %0 = "stablehlo.reduce_window"(%v, %f) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 0>} : (tensor<4xf32>, tensor<f32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V3: the shape of the padding is [2], expected [1, 2]}}
  %0 = "stablehlo.reduce_window"(%v, %f) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {window_dimensions = array<i64: 2>, padding = dense<0> : tensor<2xi64>} : (tensor<4xf32>, tensor<f32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V4: the shape of a result is [4], expected [3]}}
  %0 = "stablehlo.reduce_window"(%v, %f) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {window_dimensions = array<i64: 2>} : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %w: tensor<3xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V1: the type of select is}}
  %0 = "stablehlo.select_and_scatter"(%v, %w, %f) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }, {
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {window_dimensions = array<i64: 2>} : (tensor<4xf32>, tensor<3xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %w: tensor<3xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V2: the type of the body is}}
  %0 = "stablehlo.select_and_scatter"(%v, %w, %f) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.constant dense<true> : tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.constant dense<true> : tensor<i1>
    stablehlo.return %c : tensor<i1>
  }) {window_dimensions = array<i64: 2>} : (tensor<4xf32>, tensor<3xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %w: tensor<3xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V3: found 0 in window_dimensions}}
  %0 = "stablehlo.select_and_scatter"(%v, %w, %f) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.constant dense<true> : tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {window_dimensions = array<i64: 0>} : (tensor<4xf32>, tensor<3xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V4: the shape of the source is [4], expected [3]}}
  %0 = "stablehlo.select_and_scatter"(%v, %v, %f) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.constant dense<true> : tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {window_dimensions = array<i64: 2>} : (tensor<4xf32>, tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: the results must have the inputs' types}}
  %0 = "stablehlo.sort"(%v) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.constant dense<true> : tensor<i1>
    stablehlo.return %c : tensor<i1>
  }) {dimension = 0} : (tensor<4xf32>) -> tensor<4xi32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V2: found -2 in dimension, expected -1 to 0}}
  %0 = "stablehlo.sort"(%v) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.constant dense<true> : tensor<i1>
    stablehlo.return %c : tensor<i1>
  }) {dimension = -2} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V3: the type of the comparator is}}
  %0 = "stablehlo.sort"(%v) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {dimension = 0} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%q: tensor<4x4xf32>) {
  // expected-error @+1 {{V1: found 0 twice in the dimensions of lhs}}
  %0 = stablehlo.dot_general %q, %q, batching_dims = [0] x [0], contracting_dims = [0] x [1] : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>) {
  // expected-error @+1 {{V2: the contracted shape of rhs is [4], expected [3]}}
  %0 = stablehlo.dot_general %m, %m, contracting_dims = [1] x [0] : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%q: tensor<4x4xf32>, %m: tensor<4x3xf32>) {
  // expected-error @+1 {{V3: the shape of the result is [4, 4], expected [4, 3]}}
  %0 = stablehlo.dot_general %q, %m, contracting_dims = [1] x [0] : (tensor<4x4xf32>, tensor<4x3xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%u: tensor<2x4x6xf32>, %k: tensor<6x4x3xf32>) {
  // expected-error @+1 {{expected one each of b, f and the numbers from 0}}
  %0 = stablehlo.convolution(%u, %k) dim_numbers = [b, f, 1]x[o, i, 0]->[b, f, 0], window = {} {batch_group_count = 1, feature_group_count = 1} : (tensor<2x4x6xf32>, tensor<6x4x3xf32>) -> tensor<2x6x4xf32>
  return
}

// -----

func.func @f(%u: tensor<2x4x6xf32>, %k: tensor<6x4x3xf32>) {
  // expected-error @+1 {{V1: the rank of the result is 2, expected 3}}
  %0 = stablehlo.convolution(%u, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {} {batch_group_count = 1, feature_group_count = 1} : (tensor<2x4x6xf32>, tensor<6x4x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%u: tensor<2x4x6xf32>, %k: tensor<6x4x3xf32>) {
  // expected-error @+1 {{V2: cannot split 6 output features into 4 groups}}
  %0 = stablehlo.convolution(%u, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {} {batch_group_count = 1, feature_group_count = 4} : (tensor<2x4x6xf32>, tensor<6x4x3xf32>) -> tensor<2x6x4xf32>
  return
}

// -----

func.func @f(%u: tensor<2x4x6xf32>, %k: tensor<6x4x3xf32>) {
  // expected-error @+1 {{V3: the length of window_reversal is 2, expected 1}}
  %0 = stablehlo.convolution(%u, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {reverse = [true, true]} {batch_group_count = 1, feature_group_count = 1} : (tensor<2x4x6xf32>, tensor<6x4x3xf32>) -> tensor<2x6x4xf32>
  return
}

// -----

func.func @f(%u: tensor<2x4x6xf32>, %k: tensor<6x4x3xf32>) {
  // expected-error @+1 {{V4: the result's batch, features and positions is [2, 6, 4], expected [2, 6, 2]}}
  %0 = stablehlo.convolution(%u, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {stride = [2]} {batch_group_count = 1, feature_group_count = 1} : (tensor<2x4x6xf32>, tensor<6x4x3xf32>) -> tensor<2x6x4xf32>
  return
}

// -----

func.func @f(%w: tensor<3xf32>) {
  // expected-error @+1 {{V1: found 4 in k, expected 0 to 3}}
  %0:2 = chlo.top_k(%w, k = 4) : tensor<3xf32> -> (tensor<4xf32>, tensor<4xi32>)
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V2: the element type of the indices is 'f32', expected 'i32'}}
  %0:2 = chlo.top_k(%v, k = 4) : tensor<4xf32> -> (tensor<4xf32>, tensor<4xf32>)
  return
}
