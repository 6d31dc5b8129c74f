// RUN: weir-opt %s --split-input-file --verify-diagnostics
// Each rule of weir.attention's verifier.

!q = tensor<2x3x4xf32>
func.func @batches_differ(%q: !q, %k: tensor<5x9x4xf32>, %bound: tensor<1x1x1xf32>) {
  // expected-error @+1 {{A1: the operands' shapes do not fit each other}}
  %r = weir.attention %q, %k, %k, %bound order [0, 1] : (!q, tensor<5x9x4xf32>, tensor<5x9x4xf32>, tensor<1x1x1xf32>) -> !q {
  ^bb0(%score: tensor<f32>):
    stablehlo.return %score : tensor<f32>
  }
  return
}

// -----

!q = tensor<2x3x4xf32>
func.func @result_is_in_another_order(%q: !q, %bound: tensor<1x1x1xf32>) {
  // expected-error @+1 {{A2: expected a result of the shape [3, 2, 4]}}
  %r = weir.attention %q, %q, %q, %bound order [1, 0] : (!q, !q, !q, tensor<1x1x1xf32>) -> !q {
  ^bb0(%score: tensor<f32>):
    stablehlo.return %score : tensor<f32>
  }
  return
}

// -----

!q = tensor<2x3x4xf32>
func.func @body_lacks_an_input(%q: !q, %bound: tensor<1x1x1xf32>, %mask: tensor<1x3x3xi1>) {
  // expected-error @+1 {{A3: the body must take a score and each input}}
  %r = weir.attention %q, %q, %q, %bound, %mask order [0, 1] : (!q, !q, !q, tensor<1x1x1xf32>, tensor<1x3x3xi1>) -> !q {
  ^bb0(%score: tensor<f32>):
    stablehlo.return %score : tensor<f32>
  }
  return
}
