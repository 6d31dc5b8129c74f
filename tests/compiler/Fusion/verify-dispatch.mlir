// RUN: weir-opt %s --split-input-file --verify-diagnostics

!m = tensor<4x4xf32>
func.func @another_shape(%x: !m) {
  // expected-error @+1 {{D1: the body's shapes differ}}
  %r = fusion.dispatch loop(%x) : (!m) -> tensor<16xf32> {
  ^bb0(%a: !m):
    fusion.yield %a : !m
  }
  return
}

// -----

!m = tensor<4x4xf32>
func.func @tied_to_nothing(%x: !m) {
  // expected-error @+1 {{D2: a result shares an operand}}
  %r = fusion.dispatch loop(%x) attributes {tied = array<i64: 1>} : (!m) -> !m {
  ^bb0(%a: !m):
    fusion.yield %a : !m
  }
  return
}

// -----

!m = tensor<4x4xf32>
func.func @a_loop_with_a_dot(%x: !m) {
  // expected-error @+1 {{D3: the body's dominant ops are not those of kind 'loop'}}
  %r = fusion.dispatch loop(%x) : (!m) -> !m {
  ^bb0(%a: !m):
    %b = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (!m, !m) -> !m
    fusion.yield %b : !m
  }
  return
}

// -----

!m = tensor<4x4xf32>
func.func @a_contraction_with_no_dot(%x: !m) {
  // expected-error @+1 {{D3: the body's dominant ops are not those of kind 'contraction'}}
  %r = fusion.dispatch contraction(%x) : (!m) -> !m {
  ^bb0(%a: !m):
    fusion.yield %a : !m
  }
  return
}

// -----

!m = tensor<4x4xf32>
func.func @a_contraction_with_two_dots(%x: !m) {
  // expected-error @+1 {{D3: the body's dominant ops are not those of kind 'contraction'}}
  %r = fusion.dispatch contraction(%x) : (!m) -> !m {
  ^bb0(%a: !m):
    %b = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (!m, !m) -> !m
    %c = stablehlo.dot_general %b, %a, contracting_dims = [1] x [0] : (!m, !m) -> !m
    fusion.yield %c : !m
  }
  return
}

// -----

!m = tensor<4x4xf32>
func.func @attention_with_no_softmax(%x: !m) {
  // expected-error @+1 {{D3: the body's dominant ops are not those of kind 'attention'}}
  %r = fusion.dispatch attention(%x) : (!m) -> !m {
  ^bb0(%a: !m):
    %b = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (!m, !m) -> !m
    %c = stablehlo.dot_general %b, %a, contracting_dims = [1] x [0] : (!m, !m) -> !m
    fusion.yield %c : !m
  }
  return
}

// -----

!m = tensor<4x4xf32>
func.func @columns_called_rows(%x: !m) {
  // expected-error @+1 {{D3: the body's dominant ops are not those of kind 'rows'}}
  %r = fusion.dispatch rows(%x) : (!m) -> tensor<4xf32> {
  ^bb0(%a: !m):
    %z = stablehlo.constant dense<0.0> : tensor<f32>
    %b = stablehlo.reduce(%a init: %z) applies stablehlo.add across dimensions = [0] : (!m, tensor<f32>) -> tensor<4xf32>
    fusion.yield %b : tensor<4xf32>
  }
  return
}

// -----

!m = tensor<4x4xf32>
func.func @a_repack_with_no_layout(%x: !m) {
  // expected-error @+1 {{D4: a repack, and only a repack, gives a layout}}
  %r = fusion.dispatch repack(%x) : (!m) -> !m {
  ^bb0(%a: !m):
    fusion.yield %a : !m
  }
  return
}

// -----

func.func @a_view_past_the_end(%x: tensor<4xf32>) {
  // expected-error @+1 {{V1: 8 bytes at 12 do not fit in 16}}
  %v = fusion.view %x at 12 : tensor<4xf32> -> tensor<2xf32>
  return
}
