// Valid programs that XLA does not run. NumPy gives their results.

func.func @shapes_as_operands(%x: tensor<2x6xf32>, %at: tensor<2xi32>) -> (tensor<3x4xf32>, tensor<3x4xi32>,
    tensor<3x10xf32>, tensor<2x2xf32>, tensor<1x3xf32>, tensor<2x4xf32>, tensor<1x1x4xf32>) {
  %shape = stablehlo.constant dense<[3, 4]> : tensor<2xi32>
  %ones = stablehlo.constant dense<1> : tensor<2xi32>
  %low = stablehlo.constant dense<[1, -2]> : tensor<2xi32>
  %last = stablehlo.constant dense<[0, 1]> : tensor<2xi32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.dynamic_reshape %x, %shape
      : (tensor<2x6xf32>, tensor<2xi32>) -> tensor<3x4xf32>
  %1 = stablehlo.dynamic_iota %shape, dim = 1 : (tensor<2xi32>) -> tensor<3x4xi32>
  %2 = stablehlo.dynamic_pad %x, %zero, %low, %last, %last
      : (tensor<2x6xf32>, tensor<f32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>)
      -> tensor<3x10xf32>
  %steps = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %3 = stablehlo.real_dynamic_slice %0, %ones, %shape, %steps
      : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x2xf32>
  %size = stablehlo.constant dense<[1, 3]> : tensor<2xi32>
  %end = stablehlo.add %at, %size : tensor<2xi32>
  %4 = stablehlo.real_dynamic_slice %x, %at, %end, %ones
      : (tensor<2x6xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x3xf32>
  %row = stablehlo.constant dense<[1, 4]> : tensor<2xi32>
  %5 = "stablehlo.dynamic_gather"(%0, %at, %row) {dimension_numbers = #stablehlo.gather<
      offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
      index_vector_dim = 1>}
      : (tensor<3x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x4xf32>
  %three = stablehlo.constant dense<[1, 2, 6]> : tensor<3xi32>
  %image = stablehlo.dynamic_broadcast_in_dim %x, %three, dims = [1, 2]
      : (tensor<2x6xf32>, tensor<3xi32>) -> tensor<1x2x6xf32>
  %pad = stablehlo.constant dense<[[2, 1]]> : tensor<1x2xi64>
  %6 = "stablehlo.dynamic_conv"(%image, %image, %pad) {batch_group_count = 1 : i64,
      dimension_numbers = #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>,
      feature_group_count = 1 : i64}
      : (tensor<1x2x6xf32>, tensor<1x2x6xf32>, tensor<1x2xi64>) -> tensor<1x1x4xf32>
  return %0, %1, %2, %3, %4, %5, %6 : tensor<3x4xf32>, tensor<3x4xi32>, tensor<3x10xf32>,
      tensor<2x2xf32>, tensor<1x3xf32>, tensor<2x4xf32>, tensor<1x1x4xf32>
}

func.func @widening_sum(%x: tensor<30000xi8>, %init: tensor<i8>) -> tensor<i32> {
  %0 = "stablehlo.reduce"(%x, %init) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %1 = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %1 : tensor<i32>
  }) {dimensions = array<i64: 0>} : (tensor<30000xi8>, tensor<i8>) -> tensor<i32>
  return %0 : tensor<i32>
}

func.func @both_triangles(%a: tensor<4x4xf64>, %b: tensor<4x4xf64>)
    -> (tensor<4x4xf64>, tensor<4x4xf64>) {
  %0 = stablehlo.cholesky %a, lower = true : tensor<4x4xf64>
  %1 = stablehlo.cholesky %b : tensor<4x4xf64>
  return %0, %1 : tensor<4x4xf64>, tensor<4x4xf64>
}
