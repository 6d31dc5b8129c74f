// Each op prints as it is read, also after a trip through the generic syntax.
// RUN: weir-opt %s | FileCheck %s
// RUN: weir-opt %s --mlir-print-op-generic | weir-opt | FileCheck %s

!f = tensor<f32>
!i = tensor<i32>
!v = tensor<4xf32>
!m = tensor<4x4xf32>

// CHECK-LABEL: @elementwise(
func.func @elementwise(%x: !v, %p: tensor<i1>, %s: !f) {
  // CHECK: add %arg0, %arg0 : tensor<4xf32>
  %0 = stablehlo.add %x, %x : (!v, !v) -> !v
  // CHECK: convert %arg0 : (tensor<4xf32>) -> tensor<4xui4>
  %1 = stablehlo.convert %x : (!v) -> tensor<4xui4>
  // CHECK: compare LT, %arg0, %arg0, TOTALORDER : (
  %2 = stablehlo.compare LT, %x, %x, TOTALORDER : (!v, !v) -> tensor<4xi1>
  // CHECK: select %arg1, %arg0, %arg0 : tensor<i1>, tensor<4xf32>
  %3 = stablehlo.select %p, %x, %x : tensor<i1>, !v
  // CHECK: clamp %arg2, %arg0, %arg0 : (tensor<f32>,
  %4 = stablehlo.clamp %s, %x, %x : (!f, !v, !v) -> !v
  // CHECK: complex %arg0, %arg0 : tensor<4xcomplex<f32>>
  %5 = stablehlo.complex %x, %x : tensor<4xcomplex<f32>>
  // CHECK: reduce_precision %arg0, format = e5m10 :
  %6 = stablehlo.reduce_precision %x, format = e5m10 : !v
  // CHECK: chlo.zeta %arg0, %arg0 : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  %7 = chlo.zeta %x, %x : !v, !v -> !v
  return
}

// CHECK-LABEL: @movement(
func.func @movement(%x: !m, %s: !f, %i: !i) {
  // CHECK: slice %arg0 [1:4:2, 0:3] :
  %0 = stablehlo.slice %x [1:4:2, 0:3:1] : (!m) -> tensor<2x3xf32>
  // CHECK: pad %arg0, %arg1, low = [-1, 0], high = [0, 2], interior = [1, 0]
  %1 = stablehlo.pad %x, %s, low = [-1, 0], high = [0, 2], interior = [1, 0] : (!m, !f) -> tensor<6x6xf32>
  // CHECK: concatenate %arg0, %arg0, dim = 1
  %2 = stablehlo.concatenate %x, %x, dim = 1 : (!m, !m) -> tensor<4x8xf32>
  // CHECK: dynamic_slice %arg0, %arg2, %arg2, sizes = [1, 2]
  %3 = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 2] : (!m, !i, !i) -> tensor<1x2xf32>
  // CHECK: dynamic_slice %arg1, sizes = []
  %4 = stablehlo.dynamic_slice %s, sizes = [] : (!f) -> !f
  // CHECK: #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [1], start_index_map = [1]>
  %5 = "stablehlo.gather"(%x, %i) <{slice_sizes = array<i64: 4, 1>, dimension_numbers =
      #stablehlo.gather<start_index_map = [1], collapsed_slice_dims = [1], offset_dims = [0]>}> : (!m, !i) -> !v
  return
}

// CHECK-LABEL: @products(
func.func @products(%x: !m, %u: tensor<1x4x5xf32>, %k: tensor<2x5x3xf32>) {
  // CHECK: dot_general %arg0, %arg0, batching_dims = [0] x [1], contracting_dims = [1] x [0] {algorithm = {{.*}}lhs_precision_type = tf32, num_primitive_operations = 3 {{.*}}, precision_config = ["HIGHEST", "DEFAULT"]} : (
  %0 = stablehlo.dot_general %x, %x, batching_dims = [0] x [1], contracting_dims = [1] x [0],
      precision = [HIGHEST, DEFAULT], algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32,
      accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
      num_primitive_operations = 3, allow_imprecise_accumulation = false> : (!m, !m) -> !v
  // CHECK: dim_numbers = [b, 0, f]x[0, i, o]->[f, 0, b], window = {stride = [2], pad = {{\[\[}}1, -1]], rhs_dilate = [3], reverse = [false]}
  %1 = stablehlo.convolution(%u, %k) dim_numbers = [b, 0, f]x[0, i, o]->[f, 0, b],
      window = {stride = [2], pad = [[1, -1]], rhs_dilate = [3], reverse = [0]}
      {batch_group_count = 1, feature_group_count = 1} : (tensor<1x4x5xf32>, tensor<2x5x3xf32>) -> tensor<3x1x1xf32>
  return
}

// CHECK-LABEL: @regions(
func.func @regions(%x: !v, %s: !f, %p: tensor<i1>) {
  // CHECK: reduce(%arg0 init: %arg1) applies stablehlo.maximum across dimensions = [0]
  %0 = stablehlo.reduce(%x init: %s) across dimensions = [0] : (!v, !f) -> !f
   reducer(%a: !f, %b: !f) {
    %m = stablehlo.maximum %a, %b : !f
    stablehlo.return %m : !f
  }
  // CHECK: reducer(%[[A:.*]]: tensor<f32>, %{{.*}}: tensor<f32>) (%{{.*}}: tensor<f32>, %[[D:.*]]: tensor<f32>)
  // CHECK-NEXT: return %[[A]], %[[D]]
  %1:2 = stablehlo.reduce(%x init: %s), (%x init: %s) across dimensions = [0] : (!v, !v, !f, !f) -> (!f, !f)
   reducer(%a: !f, %b: !f) (%c: !f, %d: !f) {
    stablehlo.return %a, %d : !f, !f
  }
  // CHECK: while(%[[Y:.*]] = %arg0) : tensor<4xf32>
  // CHECK: do {
  // CHECK-NEXT: return %[[Y]]
  %2 = stablehlo.while(%y = %x) : !v cond {
    stablehlo.return %p : tensor<i1>
  } do {
    stablehlo.return %y : !v
  }
  return
}

// CHECK-LABEL: @algorithms(
func.func @algorithms(%x: !m, %s: !f, %key: tensor<2xui64>) {
  // CHECK: fft %arg0, type = RFFT, length = [4]
  %0 = stablehlo.fft %x, type = RFFT, length = [4] : (!m) -> tensor<4x3xcomplex<f32>>
  // CHECK: cholesky %arg0, lower = true
  %1 = stablehlo.cholesky %x, lower = true : !m
  // CHECK: rng_bit_generator %arg2, algorithm = PHILOX
  %2:2 = stablehlo.rng_bit_generator %key, algorithm = PHILOX : (tensor<2xui64>) -> (tensor<2xui64>, !i)
  // CHECK: rng %arg1, %arg1, %arg2, distribution = NORMAL
  %3 = stablehlo.rng %s, %s, %key, distribution = NORMAL : (!f, !f, tensor<2xui64>) -> !m
  // CHECK: top_k(%arg0, k = 2) : tensor<4x4xf32> -> (tensor<4x2xf32>, tensor<4x2xi32>)
  %4:2 = chlo.top_k(%x, k = 2) : !m -> (tensor<4x2xf32>, tensor<4x2xi32>)
  return
}
