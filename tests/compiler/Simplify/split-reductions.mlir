// RUN: weir-opt %s --weir-split-reductions | FileCheck %s

// CHECK-LABEL: @a_long_sum_is_taken_in_blocks(
// CHECK:         stablehlo.reduce{{.*}}(tensor<8x8192xf32>, tensor<f32>) -> tensor<8xf32>
// CHECK-NEXT:    stablehlo.reduce{{.*}}(tensor<8xf32>, tensor<f32>) -> tensor<f32>
func.func @a_long_sum_is_taken_in_blocks(%x: tensor<65536xf32>, %init: tensor<f32>) -> tensor<f32> {
  %a = stablehlo.reduce(%x init: %init) applies stablehlo.add across dimensions = [0] : (tensor<65536xf32>, tensor<f32>) -> tensor<f32>
  return %a : tensor<f32>
}

// CHECK-LABEL: @enough_rows_are_left_whole(
// CHECK-NEXT:    stablehlo.reduce
// CHECK-NEXT:    return
func.func @enough_rows_are_left_whole(%x: tensor<8x65536xf32>, %init: tensor<f32>) -> tensor<8xf32> {
  %a = stablehlo.reduce(%x init: %init) applies stablehlo.add across dimensions = [1] : (tensor<8x65536xf32>, tensor<f32>) -> tensor<8xf32>
  return %a : tensor<8xf32>
}

// CHECK-LABEL: @a_running_sum_scans_blocks_and_then_their_totals(
// CHECK:         reduce_window{{.*}} window_dimensions = array<i64: 1, 16>
// CHECK:         reduce_window{{.*}} window_dimensions = array<i64: 4, 1>
// CHECK:         stablehlo.add %{{.*}} : tensor<4x16xf32>
func.func @a_running_sum_scans_blocks_and_then_their_totals(%x: tensor<64xf32>, %init: tensor<f32>) -> tensor<64xf32> {
  %a = "stablehlo.reduce_window"(%x, %init) <{window_dimensions = array<i64: 64>, padding = dense<[[63, 0]]> : tensor<1x2xi64>}> ({
  ^bb0(%left: tensor<f32>, %right: tensor<f32>):
    %sum = stablehlo.add %left, %right : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<64xf32>, tensor<f32>) -> tensor<64xf32>
  return %a : tensor<64xf32>
}
