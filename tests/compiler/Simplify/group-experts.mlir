// RUN: weir-opt %s --weir-group-experts --split-input-file --verify-diagnostics | FileCheck %s

!w = tensor<4x32x48xf32>

// CHECK-LABEL: @few_rows_each_read_their_expert(
// CHECK-NOT:     weir.live_rows
// CHECK:         stablehlo.dot_general {{.*}} (tensor<2x1x32xf32>, tensor<2x32x48xf32>)
func.func @few_rows_each_read_their_expert(%x: tensor<2x32xf32>, %w: !w, %e: tensor<2xi32>) -> tensor<2x48xf32> {
  %0 = weir.expert_dot %x, %w, %e batch_rank 0 {in_range} : (tensor<2x32xf32>, !w, tensor<2xi32>) -> tensor<2x48xf32>
  return %0 : tensor<2x48xf32>
}

// Groups of 17, 17, 5 and 1 rows fill six tiles.
// CHECK-LABEL: @many_rows_are_dealt_into_tiles(
// CHECK:         weir.live_rows {{.*}} : tensor<6x16x32xf32>, tensor<6xi32>
// CHECK:         stablehlo.dot_general {{.*}} (tensor<6x16x32xf32>, tensor<6x32x48xf32>)
func.func @many_rows_are_dealt_into_tiles(%x: tensor<40x32xf32>, %w: !w, %e: tensor<40xi32>) -> tensor<40x48xf32> {
  %0 = weir.expert_dot %x, %w, %e batch_rank 0 : (tensor<40x32xf32>, !w, tensor<40xi32>) -> tensor<40x48xf32>
  return %0 : tensor<40x48xf32>
}

// -----

func.func @no_indices(%x: tensor<2x3xf32>, %w: tensor<3x5xf32>) {
  // expected-error @+1 {{E1}}
  %0 = weir.expert_dot %x, %w batch_rank 0 : (tensor<2x3xf32>, tensor<3x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @rows_of_another_length(%x: tensor<2x4xf32>, %w: tensor<6x3x5xf32>, %e: tensor<2xi32>) {
  // expected-error @+1 {{E2}}
  %0 = weir.expert_dot %x, %w, %e batch_rank 0 : (tensor<2x4xf32>, tensor<6x3x5xf32>, tensor<2xi32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @too_many_counts(%x: tensor<2x4x3xf32>, %counts: tensor<4xi32>) {
  // expected-error @+1 {{L1}}
  %0 = weir.live_rows %x, %counts : tensor<2x4x3xf32>, tensor<4xi32>
  return
}
