// RUN: weir-opt %s --weir-raise-attention | FileCheck %s

!q = tensor<6x4x16xf32>
!k = tensor<6x300x16xf32>
!s = tensor<6x4x300xf32>
!r = tensor<6x4xf32>

// Repeated heads become rows, and the ops that make the mask move into the body.
// CHECK-LABEL: @repeated_heads_and_a_length(
// CHECK-NOT:     dot_general
// CHECK:         weir.attention {{.*}} order [0, 2, 1]
// CHECK-SAME:      (tensor<2x4x3x16xf32>, tensor<2x300x16xf32>, tensor<2x300x16xf32>, tensor<1x1x1x1xf32>, tensor<1x1x1x300xi32>, tensor<1x1x1x1xi32>) -> tensor<2x3x4x16xf32>
// CHECK:           stablehlo.compare LT
// CHECK:           stablehlo.select
// CHECK-NOT:     dot_general
func.func @repeated_heads_and_a_length(%q: !q, %kv: tensor<2x300x16xf32>, %length: tensor<i32>) -> !q {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %fill = stablehlo.constant dense<-1.0e9> : !s
  %repeated = stablehlo.broadcast_in_dim %kv, dims = [0, 2, 3] : (tensor<2x300x16xf32>) -> tensor<2x3x300x16xf32>
  %k = stablehlo.reshape %repeated : (tensor<2x3x300x16xf32>) -> !k
  %raw = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (!q, !k) -> !s
  %keys = stablehlo.iota dim = 2 : tensor<6x4x300xi32>
  %lengths = stablehlo.broadcast_in_dim %length, dims = [] : (tensor<i32>) -> tensor<6x4x300xi32>
  %sees = stablehlo.compare LT, %keys, %lengths : (tensor<6x4x300xi32>, tensor<6x4x300xi32>) -> tensor<6x4x300xi1>
  %s = stablehlo.select %sees, %raw, %fill : tensor<6x4x300xi1>, !s
  %max = stablehlo.reduce(%s init: %lowest) applies stablehlo.maximum across dimensions = [2] : (!s, tensor<f32>) -> !r
  %maxima = stablehlo.broadcast_in_dim %max, dims = [0, 1] : (!r) -> !s
  %shifted = stablehlo.subtract %s, %maxima : !s
  %e = stablehlo.exponential %shifted : !s
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2] : (!s, tensor<f32>) -> !r
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (!r) -> !s
  %p = stablehlo.divide %e, %sums : !s
  %o = stablehlo.dot_general %p, %k, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (!s, !k) -> !q
  return %o : !q
}
