// RUN: weir-opt %s --split-input-file --verify-diagnostics

func.func @f(%f: tensor<f32>) {
  // expected-error @+1 {{V1: the type of cond is}}
  %0 = stablehlo.while(%x = %f) : tensor<f32> cond {
    stablehlo.return %x : tensor<f32>
  } do {
    stablehlo.return %x : tensor<f32>
  }
  return
}

// -----

func.func @f(%p: tensor<i1>) {
  // expected-error @+1 {{V2: the type of the body is}}
  %0 = stablehlo.while(%x = %p) : tensor<i1> cond {
    stablehlo.return %x : tensor<i1>
  } do {
    stablehlo.return
  }
  return
}

// -----

func.func @f(%i: tensor<i32>) {
  // expected-error @+1 {{V1: expected at least one branch}}
  %0 = "stablehlo.case"(%i) : (tensor<i32>) -> tensor<f32>
  return
}

// -----

func.func @f(%p: tensor<i1>, %f: tensor<f32>) {
  // expected-error @+1 {{V1: the type of a branch is}}
  %0 = "stablehlo.if"(%p) ({
    stablehlo.return %f : tensor<f32>
  }, {
    stablehlo.return %p : tensor<i1>
  }) : (tensor<i1>) -> tensor<f32>
  return
}

// -----

func.func @f(%t: tuple<tensor<f32>>) {
  // expected-error @+1 {{V1: found 1 in index, expected 0 to 0}}
  %0 = stablehlo.get_tuple_element %t[1] : (tuple<tensor<f32>>) -> tensor<f32>
  return
}
