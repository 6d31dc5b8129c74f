module @jit_running_sums attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<16x48xf32>) -> (tensor<16x48xf32> {jax.result_info = "result[0]"}, tensor<16x48xi32> {jax.result_info = "result[1]"}, tensor<768xf32> {jax.result_info = "result[2]"}, tensor<2x48xf32> {jax.result_info = "result[3]"}) {
    %0 = call @cumsum(%arg0) : (tensor<16x48xf32>) -> tensor<16x48xf32>
    %cst = stablehlo.constant dense<9.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<16x48xf32>
    %2 = stablehlo.multiply %arg0, %1 : tensor<16x48xf32>
    %3 = stablehlo.convert %2 : (tensor<16x48xf32>) -> tensor<16x48xi32>
    %4 = call @cumsum_1(%3) : (tensor<16x48xi32>) -> tensor<16x48xi32>
    %5 = stablehlo.reshape %arg0 : (tensor<16x48xf32>) -> tensor<768xf32>
    %6 = call @cumsum_3(%5) : (tensor<768xf32>) -> tensor<768xf32>
    %7 = stablehlo.custom_call @AllocateBuffer() : () -> tensor<2x48xf32>
    %8 = stablehlo.slice %arg0 [0:1, 0:48] : (tensor<16x48xf32>) -> tensor<1x48xf32>
    %9 = stablehlo.reshape %8 : (tensor<1x48xf32>) -> tensor<48xf32>
    %c = stablehlo.constant dense<1> : tensor<i32>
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
    %1:2 = chlo.scan(%arg0) inits (%0) dimension=1  attributes {is_associative = true, is_reverse = false} {
    ^bb0(%input: tensor<16xf32>, %carry: tensor<16xf32>):
      %2 = stablehlo.add %input, %carry : tensor<16xf32>
      stablehlo.return %2, %2 : tensor<16xf32>, tensor<16xf32>
    } : (tensor<16x48xf32>, tensor<16xf32>) -> (tensor<16x48xf32>, tensor<16xf32>)
    return %1#0 : tensor<16x48xf32>
  }
  func.func private @cumsum_1(%arg0: tensor<16x48xi32>) -> tensor<16x48xi32> {
    %0 = call @cumsum_2(%arg0) : (tensor<16x48xi32>) -> tensor<16x48xi32>
    return %0 : tensor<16x48xi32>
  }
  func.func private @cumsum_2(%arg0: tensor<16x48xi32>) -> tensor<16x48xi32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<48xi32>
    %1:2 = chlo.scan(%arg0) inits (%0) dimension=0  attributes {is_associative = true, is_reverse = false} {
    ^bb0(%input: tensor<48xi32>, %carry: tensor<48xi32>):
      %2 = stablehlo.add %input, %carry : tensor<48xi32>
      stablehlo.return %2, %2 : tensor<48xi32>, tensor<48xi32>
    } : (tensor<16x48xi32>, tensor<48xi32>) -> (tensor<16x48xi32>, tensor<48xi32>)
    return %1#0 : tensor<16x48xi32>
  }
  func.func private @cumsum_3(%arg0: tensor<768xf32>) -> tensor<768xf32> {
    %0 = call @cumsum_4(%arg0) : (tensor<768xf32>) -> tensor<768xf32>
    return %0 : tensor<768xf32>
  }
  func.func private @cumsum_4(%arg0: tensor<768xf32>) -> tensor<768xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0:2 = chlo.scan(%arg0) inits (%cst) dimension=0  attributes {is_associative = true, is_reverse = false} {
    ^bb0(%input: tensor<f32>, %carry: tensor<f32>):
      %1 = stablehlo.add %input, %carry : tensor<f32>
      stablehlo.return %1, %1 : tensor<f32>, tensor<f32>
    } : (tensor<768xf32>, tensor<f32>) -> (tensor<768xf32>, tensor<f32>)
    return %0#0 : tensor<768xf32>
  }
}
