// RUN: weir-compile %s --dim arg0:0=1..8 --emit bind-sizes -o - | FileCheck %s

// CHECK: fusion.global @sizes
func.func @main(%x: tensor<?xf32>, %y: tensor<4xf32>) -> (tensor<?xf32>, tensor<4xf32>) {
  // Only the dispatch whose size varies takes the table.
  // CHECK:     %[[TABLE:.*]] = fusion.load @sizes {{.*}}tensor<1xi32, "sizes">
  // CHECK-DAG: fusion.dispatch loop(%arg0, %[[TABLE]])
  // CHECK-DAG: fusion.dispatch loop(%arg1)
  %0 = stablehlo.negate %x : tensor<?xf32>
  %1 = stablehlo.negate %y : tensor<4xf32>
  return %0, %1 : tensor<?xf32>, tensor<4xf32>
}
