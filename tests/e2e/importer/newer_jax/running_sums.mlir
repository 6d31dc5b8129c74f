module @jit_running_sums attributes {jax.uses_shape_polymorphism = false, mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<16x48xf32>) -> (tensor<16x48xf32> {jax.result_info = "result[0]"}, tensor<16x48xi32> {jax.result_info = "result[1]"}, tensor<768xf32> {jax.result_info = "result[2]"}, tensor<2x48xf32> {jax.result_info = "result[3]"}) {
    %c = stablehlo.constant dense<1> : tensor<i32>
    %cst = stablehlo.constant dense<9.000000e+00> : tensor<f32>
    %0 = call @cumsum(%arg0) : (tensor<16x48xf32>) -> tensor<16x48xf32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<16x48xf32>
    %2 = stablehlo.multiply %arg0, %1 : tensor<16x48xf32>
    %3 = stablehlo.convert %2 : (tensor<16x48xf32>) -> tensor<16x48xi32>
    %4 = call @cumsum_1(%3) : (tensor<16x48xi32>) -> tensor<16x48xi32>
    %5 = stablehlo.reshape %arg0 : (tensor<16x48xf32>) -> tensor<768xf32>
    %6 = call @cumsum_3(%5) : (tensor<768xf32>) -> tensor<768xf32>
    %7 = stablehlo.custom_call @AllocateBuffer() : () -> tensor<2x48xf32>
    %8 = stablehlo.slice %arg0 [0:1, 0:48] : (tensor<16x48xf32>) -> tensor<1x48xf32>
    %9 = stablehlo.reshape %8 : (tensor<1x48xf32>) -> tensor<48xf32>
    %10 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<1xi32>
    %11 = "stablehlo.scatter"(%7, %10, %9) <{indices_are_sorted = true, scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>, unique_indices = true}> ({
    ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
      stablehlo.return %arg2 : tensor<f32>
    }) : (tensor<2x48xf32>, tensor<1xi32>, tensor<48xf32>) -> tensor<2x48xf32>
    return %0, %4, %6, %11 : tensor<16x48xf32>, tensor<16x48xi32>, tensor<768xf32>, tensor<2x48xf32>
  }
  func.func private @cumsum(%arg0: tensor<16x48xf32>) -> tensor<16x48xf32> {
    %0 = call @cumsum_0(%arg0) : (tensor<16x48xf32>) -> tensor<16x48xf32>
    return %0 : tensor<16x48xf32>
  }
  func.func private @cumsum_0(%arg0: tensor<16x48xf32>) -> tensor<16x48xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<16xf32>
    %1:2 = stablehlo.composite "chlo.scan" %arg0, %0 ({
    ^bb0(%arg1: tensor<16xf32>, %arg2: tensor<16xf32>):
      %2 = stablehlo.add %arg1, %arg2 : tensor<16xf32>
      stablehlo.return %2, %2 : tensor<16xf32>, tensor<16xf32>
    }) {composite_attributes = {dimension = 1 : i64, is_associative = true, is_reverse = false, operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>}, decomposition = @chlo.scan.impl_1, version = 1 : i32} : (tensor<16x48xf32>, tensor<16xf32>) -> (tensor<16x48xf32>, tensor<16xf32>)
    return %1#0 : tensor<16x48xf32>
  }
  func.func private @chlo.scan.impl_1(%arg0: tensor<16x48xf32>, %arg1: tensor<16xf32>) -> (tensor<16x48xf32>, tensor<16xf32>) {
    %c = stablehlo.constant dense<1> : tensor<i64>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %c_0 = stablehlo.constant dense<0> : tensor<i64>
    %0 = stablehlo.get_dimension_size %arg0, dim = 1 : (tensor<16x48xf32>) -> tensor<i32>
    %1 = stablehlo.convert %0 : (tensor<i32>) -> tensor<i64>
    %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<16x48xf32>
    %3:3 = stablehlo.while(%iterArg = %c_0, %iterArg_1 = %arg1, %iterArg_2 = %2) : tensor<i64>, tensor<16xf32>, tensor<16x48xf32>
    cond {
      %4 = stablehlo.compare LT, %iterArg, %1 : (tensor<i64>, tensor<i64>) -> tensor<i1>
      stablehlo.return %4 : tensor<i1>
    } do {
      %4 = stablehlo.dynamic_slice %arg0, %c_0, %iterArg, sizes = [16, 1] : (tensor<16x48xf32>, tensor<i64>, tensor<i64>) -> tensor<16x1xf32>
      %5 = stablehlo.reshape %4 : (tensor<16x1xf32>) -> tensor<16xf32>
      %6 = stablehlo.add %5, %iterArg_1 : tensor<16xf32>
      %7 = stablehlo.reshape %6 : (tensor<16xf32>) -> tensor<16x1xf32>
      %8 = stablehlo.dynamic_update_slice %iterArg_2, %7, %c_0, %iterArg : (tensor<16x48xf32>, tensor<16x1xf32>, tensor<i64>, tensor<i64>) -> tensor<16x48xf32>
      %9 = stablehlo.add %iterArg, %c : tensor<i64>
      stablehlo.return %9, %6, %8 : tensor<i64>, tensor<16xf32>, tensor<16x48xf32>
    }
    return %3#2, %3#1 : tensor<16x48xf32>, tensor<16xf32>
  }
  func.func private @cumsum_1(%arg0: tensor<16x48xi32>) -> tensor<16x48xi32> {
    %0 = call @cumsum_2(%arg0) : (tensor<16x48xi32>) -> tensor<16x48xi32>
    return %0 : tensor<16x48xi32>
  }
  func.func private @cumsum_2(%arg0: tensor<16x48xi32>) -> tensor<16x48xi32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<48xi32>
    %1:2 = stablehlo.composite "chlo.scan" %arg0, %0 ({
    ^bb0(%arg1: tensor<48xi32>, %arg2: tensor<48xi32>):
      %2 = stablehlo.add %arg1, %arg2 : tensor<48xi32>
      stablehlo.return %2, %2 : tensor<48xi32>, tensor<48xi32>
    }) {composite_attributes = {dimension = 0 : i64, is_associative = true, is_reverse = false, operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>}, decomposition = @chlo.scan.impl_0, version = 1 : i32} : (tensor<16x48xi32>, tensor<48xi32>) -> (tensor<16x48xi32>, tensor<48xi32>)
    return %1#0 : tensor<16x48xi32>
  }
  func.func private @chlo.scan.impl_0(%arg0: tensor<16x48xi32>, %arg1: tensor<48xi32>) -> (tensor<16x48xi32>, tensor<48xi32>) {
    %c = stablehlo.constant dense<1> : tensor<i64>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %c_1 = stablehlo.constant dense<0> : tensor<i64>
    %0 = stablehlo.get_dimension_size %arg0, dim = 0 : (tensor<16x48xi32>) -> tensor<i32>
    %1 = stablehlo.convert %0 : (tensor<i32>) -> tensor<i64>
    %2 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<16x48xi32>
    %3:3 = stablehlo.while(%iterArg = %c_1, %iterArg_2 = %arg1, %iterArg_3 = %2) : tensor<i64>, tensor<48xi32>, tensor<16x48xi32>
    cond {
      %4 = stablehlo.compare LT, %iterArg, %1 : (tensor<i64>, tensor<i64>) -> tensor<i1>
      stablehlo.return %4 : tensor<i1>
    } do {
      %4 = stablehlo.dynamic_slice %arg0, %iterArg, %c_1, sizes = [1, 48] : (tensor<16x48xi32>, tensor<i64>, tensor<i64>) -> tensor<1x48xi32>
      %5 = stablehlo.reshape %4 : (tensor<1x48xi32>) -> tensor<48xi32>
      %6 = stablehlo.add %5, %iterArg_2 : tensor<48xi32>
      %7 = stablehlo.reshape %6 : (tensor<48xi32>) -> tensor<1x48xi32>
      %8 = stablehlo.dynamic_update_slice %iterArg_3, %7, %iterArg, %c_1 : (tensor<16x48xi32>, tensor<1x48xi32>, tensor<i64>, tensor<i64>) -> tensor<16x48xi32>
      %9 = stablehlo.add %iterArg, %c : tensor<i64>
      stablehlo.return %9, %6, %8 : tensor<i64>, tensor<48xi32>, tensor<16x48xi32>
    }
    return %3#2, %3#1 : tensor<16x48xi32>, tensor<48xi32>
  }
  func.func private @cumsum_3(%arg0: tensor<768xf32>) -> tensor<768xf32> {
    %0 = call @cumsum_4(%arg0) : (tensor<768xf32>) -> tensor<768xf32>
    return %0 : tensor<768xf32>
  }
  func.func private @cumsum_4(%arg0: tensor<768xf32>) -> tensor<768xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0:2 = stablehlo.composite "chlo.scan" %arg0, %cst ({
    ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
      %1 = stablehlo.add %arg1, %arg2 : tensor<f32>
      stablehlo.return %1, %1 : tensor<f32>, tensor<f32>
    }) {composite_attributes = {dimension = 0 : i64, is_associative = true, is_reverse = false, operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>}, decomposition = @chlo.scan.impl, version = 1 : i32} : (tensor<768xf32>, tensor<f32>) -> (tensor<768xf32>, tensor<f32>)
    return %0#0 : tensor<768xf32>
  }
  func.func private @chlo.scan.impl(%arg0: tensor<768xf32>, %arg1: tensor<f32>) -> (tensor<768xf32>, tensor<f32>) {
    %c = stablehlo.constant dense<1> : tensor<i64>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %c_0 = stablehlo.constant dense<0> : tensor<i64>
    %0 = stablehlo.get_dimension_size %arg0, dim = 0 : (tensor<768xf32>) -> tensor<i32>
    %1 = stablehlo.convert %0 : (tensor<i32>) -> tensor<i64>
    %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<768xf32>
    %3:3 = stablehlo.while(%iterArg = %c_0, %iterArg_1 = %arg1, %iterArg_2 = %2) : tensor<i64>, tensor<f32>, tensor<768xf32>
    cond {
      %4 = stablehlo.compare LT, %iterArg, %1 : (tensor<i64>, tensor<i64>) -> tensor<i1>
      stablehlo.return %4 : tensor<i1>
    } do {
      %4 = stablehlo.dynamic_slice %arg0, %iterArg, sizes = [1] : (tensor<768xf32>, tensor<i64>) -> tensor<1xf32>
      %5 = stablehlo.reshape %4 : (tensor<1xf32>) -> tensor<f32>
      %6 = stablehlo.add %5, %iterArg_1 : tensor<f32>
      %7 = stablehlo.reshape %6 : (tensor<f32>) -> tensor<1xf32>
      %8 = stablehlo.dynamic_update_slice %iterArg_2, %7, %iterArg : (tensor<768xf32>, tensor<1xf32>, tensor<i64>) -> tensor<768xf32>
      %9 = stablehlo.add %iterArg, %c : tensor<i64>
      stablehlo.return %9, %6, %8 : tensor<i64>, tensor<f32>, tensor<768xf32>
    }
    return %3#2, %3#1 : tensor<768xf32>, tensor<f32>
  }
}
