// RUN: weir-opt %s --weir-read-collectives | FileCheck %s

module attributes {mhlo.num_partitions = 2} {
  // CHECK-LABEL: @gather_along_an_inner_dimension_is_transposed(
  // CHECK-NEXT:    spmd.collective all_gather none %arg0 by 2 of [1, 0] {{.*}} -> tensor<2x3x4xf32>
  // CHECK-NEXT:    stablehlo.transpose {{.*}} dims = [1, 0, 2]
  // CHECK-NEXT:    stablehlo.reshape {{.*}} -> tensor<3x8xf32>
  func.func @gather_along_an_inner_dimension_is_transposed(%x: tensor<3x4xf32>) -> tensor<3x8xf32> {
    %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 1, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids}
        : (tensor<3x4xf32>) -> tensor<3x8xf32>
    return %0 : tensor<3x8xf32>
  }

  // CHECK-LABEL: @partition_id_differs_by_device(
  // CHECK-NEXT:    spmd.per_device dense<[0, 1]>
  func.func @partition_id_differs_by_device() -> tensor<ui32> {
    %0 = stablehlo.partition_id : tensor<ui32>
    return %0 : tensor<ui32>
  }
}
