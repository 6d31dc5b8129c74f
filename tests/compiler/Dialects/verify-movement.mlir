// RUN: weir-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{V1: found 1 in iota_dimension, expected 0 to 0}}
  %0 = stablehlo.iota dim = 1 : tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: found -1 in dimension}}
  %0 = stablehlo.get_dimension_size %v, dim = -1 : (tensor<4xf32>) -> tensor<i32>
  return
}

// -----

func.func @f(%q: tensor<4x4xf32>) {
  // expected-error @+1 {{V1: found 0 twice}}
  %0 = stablehlo.broadcast_in_dim %q, dims = [0, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V2: the size of operand dimension 0 is 4, expected 3}}
  %0 = stablehlo.broadcast_in_dim %v, dims = [1] : (tensor<4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: the result's element count is 3, expected 4}}
  %0 = stablehlo.reshape %v : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>) {
  // expected-error @+1 {{V1: the length of the permutation is 1, expected 2}}
  %0 = stablehlo.transpose %m, dims = [0] : (tensor<4x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>) {
  // expected-error @+1 {{V2: the shape of the result is [4, 3], expected [3, 4]}}
  %0 = stablehlo.transpose %m, dims = [1, 0] : (tensor<4x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: found 5 in the limits, expected 0 to 4}}
  %0 = stablehlo.slice %v [2:5] : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: found 0 in the strides}}
  %0 = stablehlo.slice %v [0:3:0] : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V2: the shape of the result is [3], expected [2]}}
  %0 = stablehlo.slice %v [0:4:2] : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @+1 {{V1: found 1 in dimensions}}
  %0 = stablehlo.reverse %v, dims = [1] : tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V1: found -1 in the interior padding}}
  %0 = stablehlo.pad %v, %f, low = [0], high = [0], interior = [-1] : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %f: tensor<f32>) {
  // expected-error @+1 {{V2: the shape of the result is [4], expected [6]}}
  %0 = stablehlo.pad %v, %f, low = [1], high = [-2], interior = [1] : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{V1: expected at least one input}}
  %0 = stablehlo.concatenate dim = 0 : () -> tensor<4xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %q: tensor<4x4xf32>) {
  // expected-error @+1 {{V2: the shape of an input is [4, 4], expected [4, 3]}}
  %0 = stablehlo.concatenate %m, %q, dim = 0 : (tensor<4x3xf32>, tensor<4x4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %w: tensor<3xf32>) {
  // expected-error @+1 {{V3: the shape of the result is [4], expected [7]}}
  %0 = stablehlo.concatenate %v, %w, dim = 0 : (tensor<4xf32>, tensor<3xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %i: tensor<i32>) {
  // expected-error @+1 {{V1: the number of start indices is 1, expected 2}}
  %0 = stablehlo.dynamic_slice %m, %i, sizes = [4, 3] : (tensor<4x3xf32>, tensor<i32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%w: tensor<3xf32>, %i: tensor<i32>) {
  // expected-error @+1 {{V2: found 4 in slice_sizes, expected 0 to 3}}
  %0 = stablehlo.dynamic_slice %w, %i, sizes = [4] : (tensor<3xf32>, tensor<i32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %i: tensor<i32>) {
  // expected-error @+1 {{V3: the shape of the result is [3], expected [4]}}
  %0 = stablehlo.dynamic_slice %v, %i, sizes = [4] : (tensor<4xf32>, tensor<i32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%w: tensor<3xf32>, %v: tensor<4xf32>, %i: tensor<i32>) {
  // expected-error @+1 {{V2: found 4 in the update's shape}}
  %0 = stablehlo.dynamic_update_slice %w, %v, %i : (tensor<3xf32>, tensor<4xf32>, tensor<i32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>) {
  // expected-error @+1 {{V1: the number of window dimensions is 1, expected 2}}
  %0 = "stablehlo.gather"(%m, %j) {slice_sizes = array<i64: 1, 3>, dimension_numbers = #stablehlo.gather<offset_dims = [1], start_index_map = [0], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>) {
  // expected-error @+1 {{V2: the length of the index map is 2, expected 1}}
  %0 = "stablehlo.gather"(%m, %j) {slice_sizes = array<i64: 1, 3>, dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0, 1], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>) {
  // expected-error @+1 {{V3: the indices' batch is [4], expected [3]}}
  %0 = "stablehlo.gather"(%m, %j) {slice_sizes = array<i64: 1, 1>, dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], operand_batching_dims = [1], start_indices_batching_dims = [0], start_index_map = [0], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>) {
  // expected-error @+1 {{V4: found 2 in the collapsed and batching slice sizes}}
  %0 = "stablehlo.gather"(%m, %j) {slice_sizes = array<i64: 2, 3>, dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>) {
  // expected-error @+1 {{V5: the result's slice is [4], expected [3]}}
  %0 = "stablehlo.gather"(%m, %j) {slice_sizes = array<i64: 1, 3>, dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>) {
  // expected-error @+1 {{V2: found 2 in the indexed and batching dimensions}}
  %0 = "stablehlo.scatter"(%m, %j, %m) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [2], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>, tensor<4x3xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>) {
  // expected-error @+1 {{V4: the element type of an update is 'i32', expected 'f32'}}
  %0 = "stablehlo.scatter"(%m, %j, %j) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>, tensor<4x1xi32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>, %q: tensor<4x4xf32>) {
  // expected-error @+1 {{V5: found 4 in the updates' window}}
  %0 = "stablehlo.scatter"(%m, %j, %q) ({
  ^bb0(%a0: tensor<f32>, %a1: tensor<f32>):
    stablehlo.return %a0 : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>, tensor<4x4xf32>) -> tensor<4x3xf32>
  return
}

// -----

func.func @f(%m: tensor<4x3xf32>, %j: tensor<4x1xi32>) {
  // expected-error @+1 {{V6: the type of the body is}}
  %0 = "stablehlo.scatter"(%m, %j, %m) ({
  ^bb0(%a0: tensor<i32>, %a1: tensor<i32>):
    stablehlo.return %a0 : tensor<i32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<4x3xf32>, tensor<4x1xi32>, tensor<4x3xf32>) -> tensor<4x3xf32>
  return
}
