// RUN: weir-compile %s --target=cuda --emit configure | FileCheck %s

// The product of one row unpacks its nibbles itself, and its threads still go along K. The product of
// many rows reads a stored matrix.
// CHECK-DAG: fusion.dispatch contraction({{.*}}<gemv, {{.*}}thread_tile = [1, 4, 4]{{.*}}xui8>
// CHECK-DAG: fusion.dispatch loop({{.*}} -> tensor<64x512xf32>
// CHECK-DAG: fusion.dispatch contraction({{.*}} : (tensor<64x512xf32>, tensor<64x512xf32>)
!bytes = tensor<64x256x1xui8>
!w = tensor<64x512xf32>
func.func @main(%row: tensor<1x512xf32>, %packed: !bytes, %rows: !w, %codes: tensor<64x512xi8>,
                %scales: tensor<64xf32>) -> (tensor<1x64xf32>, tensor<64x64xf32>) {
  %mask = stablehlo.constant dense<15> : !bytes
  %four = stablehlo.constant dense<4> : !bytes
  %low = stablehlo.and %packed, %mask : !bytes
  %high = stablehlo.shift_right_logical %packed, %four : !bytes
  %pairs = stablehlo.concatenate %low, %high, dim = 2 : (!bytes, !bytes) -> tensor<64x256x2xui8>
  %nibbles = stablehlo.reshape %pairs : (tensor<64x256x2xui8>) -> tensor<64x512xui8>
  %spread = stablehlo.broadcast_in_dim %scales, dims = [0] : (tensor<64xf32>) -> !w
  %a = stablehlo.convert %nibbles : (tensor<64x512xui8>) -> !w
  %first = stablehlo.multiply %spread, %a : !w
  %p = stablehlo.dot_general %row, %first, contracting_dims = [1] x [1]
      : (tensor<1x512xf32>, !w) -> tensor<1x64xf32>
  %b = stablehlo.convert %codes : (tensor<64x512xi8>) -> !w
  %second = stablehlo.multiply %b, %spread : !w
  %q = stablehlo.dot_general %rows, %second, contracting_dims = [1] x [1]
      : (!w, !w) -> tensor<64x64xf32>
  return %p, %q : tensor<1x64xf32>, tensor<64x64xf32>
}
