module @jit_collectives attributes {jax.uses_shape_polymorphism = false, mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2, "c"=2]> {stablehlo.mesh = {axes = [{name = "a", size = 2 : i64}, {name = "b", size = 2 : i64}, {name = "c", size = 2 : i64}]}}
  sdy.mesh @mesh_0 = <["a"=2, "b"=2, "c"=2]> {stablehlo.mesh = {axes = [{name = "a", size = 2 : i64}, {name = "b", size = 2 : i64}, {name = "c", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<16x48xf32>) -> (tensor<16x48xf32> {jax.result_info = "result[0]"}, tensor<16x48xf32> {jax.result_info = "result[1]"}, tensor<64x48xf32> {jax.result_info = "result[2]"}, tensor<4x48xf32> {jax.result_info = "result[3]"}, tensor<4x192xf32> {jax.result_info = "result[4]"}) {
    %0:5 = sdy.manual_computation(%arg0) in_shardings=[<@mesh, [{"a"}, {"b", "c"}]>] out_shardings=[<@mesh, [{"a"}, {"b", "c"}]>, <@mesh, [{"a"}, {"b", "c"}]>, <@mesh, [{"a"}, {"b", "c"}]>, <@mesh, [{"a"}, {"b", "c"}]>, <@mesh, [{"a"}, {"b", "c"}]>] manual_axes={"a", "b", "c"} (%arg1: tensor<8x12xf32>) {
      %1 = "stablehlo.all_reduce"(%arg1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh_0, axes = [#stablehlo.axis_ref<name = "b">]>, use_global_device_ids}> ({
      ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
        %6 = stablehlo.add %arg2, %arg3 : tensor<f32>
        stablehlo.return %6 : tensor<f32>
      }) : (tensor<8x12xf32>) -> tensor<8x12xf32>
      %2 = "stablehlo.all_reduce"(%arg1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh_0, axes = [#stablehlo.axis_ref<name = "c">, #stablehlo.axis_ref<name = "a">]>, use_global_device_ids}> ({
      ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
        %6 = stablehlo.maximum %arg2, %arg3 : tensor<f32>
        stablehlo.return %6 : tensor<f32>
      }) : (tensor<8x12xf32>) -> tensor<8x12xf32>
      %3 = "stablehlo.all_gather"(%arg1) <{all_gather_dim = 0 : i64, channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh_0, axes = [#stablehlo.axis_ref<name = "c">, #stablehlo.axis_ref<name = "a">]>, use_global_device_ids}> : (tensor<8x12xf32>) -> tensor<32x12xf32>
      %4 = "stablehlo.reduce_scatter"(%arg1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh_0, axes = [#stablehlo.axis_ref<name = "b">, #stablehlo.axis_ref<name = "a">]>, scatter_dimension = 0 : i64, use_global_device_ids}> ({
      ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
        %6 = stablehlo.add %arg2, %arg3 : tensor<f32>
        stablehlo.return %6 : tensor<f32>
      }) : (tensor<8x12xf32>) -> tensor<2x12xf32>
      %5 = "stablehlo.all_to_all"(%arg1) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>, concat_dimension = 1 : i64, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh_0, axes = [#stablehlo.axis_ref<name = "c">, #stablehlo.axis_ref<name = "b">]>, split_count = 4 : i64, split_dimension = 0 : i64}> : (tensor<8x12xf32>) -> tensor<2x48xf32>
      sdy.return %1, %2, %3, %4, %5 : tensor<8x12xf32>, tensor<8x12xf32>, tensor<32x12xf32>, tensor<2x12xf32>, tensor<2x48xf32>
    } : (tensor<16x48xf32>) -> (tensor<16x48xf32>, tensor<16x48xf32>, tensor<64x48xf32>, tensor<4x48xf32>, tensor<4x192xf32>)
    return %0#0, %0#1, %0#2, %0#3, %0#4 : tensor<16x48xf32>, tensor<16x48xf32>, tensor<64x48xf32>, tensor<4x48xf32>, tensor<4x192xf32>
  }
}
