// Ops and attributes that JAX does not write. Each function is run by Weir and by XLA.

func.func @batch_norm(%x: tensor<2x3x5xf32>, %a: tensor<3xf32>, %b: tensor<3xf32>, %dy: tensor<2x3x5xf32>) -> (tensor<2x3x5xf32>, tensor<2x3x5xf32>, tensor<2x3x5xf32>, tensor<3xf32>, tensor<3xf32>) {
  %y, %mean, %var = "stablehlo.batch_norm_training"(%x, %a, %b) {epsilon = 0.01 : f32, feature_index = 1 : i64} : (tensor<2x3x5xf32>, tensor<3xf32>, tensor<3xf32>) -> (tensor<2x3x5xf32>, tensor<3xf32>, tensor<3xf32>)
  %z = "stablehlo.batch_norm_inference"(%dy, %a, %b, %mean, %var) {epsilon = 0.01 : f32, feature_index = 1 : i64} : (tensor<2x3x5xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) -> tensor<2x3x5xf32>
  %g:3 = "stablehlo.batch_norm_grad"(%x, %a, %mean, %var, %dy) {epsilon = 0.01 : f32, feature_index = 1 : i64} : (tensor<2x3x5xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<2x3x5xf32>) -> (tensor<2x3x5xf32>, tensor<3xf32>, tensor<3xf32>)
  return %y, %z, %g#0, %g#1, %g#2 : tensor<2x3x5xf32>, tensor<2x3x5xf32>, tensor<2x3x5xf32>, tensor<3xf32>, tensor<3xf32>
}

func.func @map(%x: tensor<3x5xf32>, %n: tensor<3x5xi32>) -> tensor<3x5xf32> {
  %0 = "stablehlo.map"(%x, %n) ({
  ^bb0(%a: tensor<f32>, %i: tensor<i32>):
    %c = stablehlo.constant dense<3.0> : tensor<f32>
    %f = stablehlo.convert %i : (tensor<i32>) -> tensor<f32>
    %m = stablehlo.multiply %a, %f : tensor<f32>
    %1 = stablehlo.subtract %c, %m : tensor<f32>
    stablehlo.return %1 : tensor<f32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<3x5xf32>, tensor<3x5xi32>) -> tensor<3x5xf32>
  return %0 : tensor<3x5xf32>
}

func.func @tuples_and_if(%x: tensor<4xf32>, %z: tensor<2xcomplex<f32>>, %p: tensor<i1>) -> (tensor<2xcomplex<f32>>, tensor<4xf32>) {
  %inner = stablehlo.tuple %z : tuple<tensor<2xcomplex<f32>>>
  %t = stablehlo.tuple %x, %inner : tuple<tensor<4xf32>, tuple<tensor<2xcomplex<f32>>>>
  %a = "stablehlo.if"(%p) ({
    stablehlo.return %x : tensor<4xf32>
  }, {
    %e = stablehlo.get_tuple_element %t[0] : (tuple<tensor<4xf32>, tuple<tensor<2xcomplex<f32>>>>) -> tensor<4xf32>
    %n = stablehlo.negate %e : tensor<4xf32>
    stablehlo.return %n : tensor<4xf32>
  }) : (tensor<i1>) -> tensor<4xf32>
  %b = stablehlo.get_tuple_element %t[1] : (tuple<tensor<4xf32>, tuple<tensor<2xcomplex<f32>>>>) -> tuple<tensor<2xcomplex<f32>>>
  %c = stablehlo.get_tuple_element %b[0] : (tuple<tensor<2xcomplex<f32>>>) -> tensor<2xcomplex<f32>>
  %o:2 = stablehlo.optimization_barrier %c, %a : tensor<2xcomplex<f32>>, tensor<4xf32>
  return %o#0, %o#1 : tensor<2xcomplex<f32>>, tensor<4xf32>
}

func.func @deprecated_forms(%a: tensor<3x4xf32>, %v: tensor<4xf32>) -> (tensor<2x3xf32>, tensor<f32>, tensor<i32>, tensor<ui32>) {
  %0 = stablehlo.dot %a, %v, precision = [DEFAULT, DEFAULT] : (tensor<3x4xf32>, tensor<4xf32>) -> tensor<3xf32>
  %1 = stablehlo.broadcast %0, sizes = [2] : (tensor<3xf32>) -> tensor<2x3xf32>
  %2 = stablehlo.dot %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  %3 = stablehlo.get_dimension_size %a, dim = 1 : (tensor<3x4xf32>) -> tensor<i32>
  %4 = stablehlo.replica_id : tensor<ui32>
  return %1, %2, %3, %4 : tensor<2x3xf32>, tensor<f32>, tensor<i32>, tensor<ui32>
}

func.func @reversed_windows(%x: tensor<2x6x5x3xf32>, %k: tensor<3x2x3x4xf32>, %u: tensor<1x2x7xf32>, %w: tensor<3x2x3xf32>) -> (tensor<2x4x4x4xf32>, tensor<1x3x5xf32>) {
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {reverse = [false, true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x6x5x3xf32>, tensor<3x2x3x4xf32>) -> tensor<2x4x4x4xf32>
  %1 = stablehlo.convolution(%u, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {stride = [1], reverse = [1]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x7xf32>, tensor<3x2x3xf32>) -> tensor<1x3x5xf32>
  return %0, %1 : tensor<2x4x4x4xf32>, tensor<1x3x5xf32>
}

func.func @cropped_window(%x: tensor<4x9xi32>) -> tensor<3x6xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %s = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %s : tensor<i32>
  }) {window_dimensions = array<i64: 2, 3>, padding = dense<[[1, -1], [-2, 1]]> : tensor<2x2xi64>} : (tensor<4x9xi32>, tensor<i32>) -> tensor<3x6xi32>
  return %0 : tensor<3x6xi32>
}

func.func @index_vector_in_front(%x: tensor<5x4x3xf32>, %i: tensor<2x6xi8>, %j: tensor<6xui16>) -> (tensor<2x6xf32>, tensor<5x4x3xf32>) {
  %0 = "stablehlo.gather"(%x, %i) {dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [0, 2], start_index_map = [2, 0]>, slice_sizes = array<i64: 1, 2, 1>} : (tensor<5x4x3xf32>, tensor<2x6xi8>) -> tensor<2x6xf32>
  %1 = "stablehlo.scatter"(%x, %j, %0) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %s = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %s : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0], inserted_window_dims = [0, 2], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>} : (tensor<5x4x3xf32>, tensor<6xui16>, tensor<2x6xf32>) -> tensor<5x4x3xf32>
  return %0, %1 : tensor<2x6xf32>, tensor<5x4x3xf32>
}

func.func @scatter_of_two(%x: tensor<5xf32>, %n: tensor<5xi32>, %i: tensor<7x1xi32>, %u: tensor<7xf32>, %m: tensor<7xi32>) -> (tensor<5xf32>, tensor<5xi32>) {
  %0:2 = "stablehlo.scatter"(%x, %n, %i, %u, %m) ({
  ^bb0(%a: tensor<f32>, %b: tensor<i32>, %c: tensor<f32>, %d: tensor<i32>):
    %s = stablehlo.maximum %a, %c : tensor<f32>
    %t = stablehlo.add %b, %d : tensor<i32>
    stablehlo.return %s, %t : tensor<f32>, tensor<i32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<5xf32>, tensor<5xi32>, tensor<7x1xi32>, tensor<7xf32>, tensor<7xi32>) -> (tensor<5xf32>, tensor<5xi32>)
  return %0#0, %0#1 : tensor<5xf32>, tensor<5xi32>
}

func.func @select_and_scatter_with_padding(%x: tensor<5x6xf32>, %s: tensor<3x3xf32>) -> tensor<5x6xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = "stablehlo.select_and_scatter"(%x, %s, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.compare LE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {window_dimensions = array<i64: 3, 3>, window_strides = array<i64: 2, 2>, padding = dense<[[1, 1], [0, 1]]> : tensor<2x2xi64>} : (tensor<5x6xf32>, tensor<3x3xf32>, tensor<f32>) -> tensor<5x6xf32>
  return %0 : tensor<5x6xf32>
}

func.func @scalar_predicate_and_bounds(%p: tensor<i1>, %x: tensor<7xf32>, %low: tensor<f32>, %y: tensor<7xf32>) -> tensor<7xf32> {
  %0 = stablehlo.select %p, %x, %y : tensor<i1>, tensor<7xf32>
  %1 = stablehlo.clamp %low, %0, %y : (tensor<f32>, tensor<7xf32>, tensor<7xf32>) -> tensor<7xf32>
  return %1 : tensor<7xf32>
}

func.func @numpy_broadcasting(%a: tensor<3x1xf32>, %b: tensor<4xf32>, %n: tensor<2x4xi32>, %s: tensor<i32>) -> (tensor<3x4xf32>, tensor<3x4xcomplex<f32>>, tensor<3x4xf32>, tensor<2x4xi32>) {
  %0 = chlo.broadcast_subtract %a, %b {broadcast_dimensions = array<i64: 1>} : (tensor<3x1xf32>, tensor<4xf32>) -> tensor<3x4xf32>
  %1 = chlo.broadcast_compare %b, %a {comparison_direction = #chlo<comparison_direction GT>} : (tensor<4xf32>, tensor<3x1xf32>) -> tensor<3x4xi1>
  %c = "chlo.constant_like"(%b) {value = 2.5 : f32} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = chlo.broadcast_select %1, %0, %c : (tensor<3x4xi1>, tensor<3x4xf32>, tensor<4xf32>) -> tensor<3x4xf32>
  %3 = chlo.broadcast_complex %a, %b : (tensor<3x1xf32>, tensor<4xf32>) -> tensor<3x4xcomplex<f32>>
  %4 = chlo.broadcast_next_after %a, %b : (tensor<3x1xf32>, tensor<4xf32>) -> tensor<3x4xf32>
  %k = chlo.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  %5 = chlo.broadcast_shift_left %n, %k : (tensor<2x4xi32>, tensor<4xi32>) -> tensor<2x4xi32>
  %6 = chlo.broadcast_xor %s, %5 : (tensor<i32>, tensor<2x4xi32>) -> tensor<2x4xi32>
  return %2, %3, %4, %6 : tensor<3x4xf32>, tensor<3x4xcomplex<f32>>, tensor<3x4xf32>, tensor<2x4xi32>
}

func.func @complex_constants(%z: tensor<2xcomplex<f64>>) -> (tensor<2xcomplex<f64>>, tensor<2xcomplex<f32>>) {
  %a = stablehlo.constant dense<[(1.0, 2.0), (3.0, -4.0)]> : tensor<2xcomplex<f64>>
  %b = stablehlo.constant dense<(0.5, -1.5)> : tensor<2xcomplex<f64>>
  %0 = stablehlo.multiply %z, %a : tensor<2xcomplex<f64>>
  %1 = stablehlo.divide %0, %b : tensor<2xcomplex<f64>>
  %2 = stablehlo.iota dim = 0 : tensor<2xcomplex<f32>>
  return %1, %2 : tensor<2xcomplex<f64>>, tensor<2xcomplex<f32>>
}
