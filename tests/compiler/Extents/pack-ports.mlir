// RUN: weir-compile %s --dim arg0:0=1..8 --dim arg1:1=1..5 --emit pack-ports -o - | FileCheck %s

func.func @main(%rows: tensor<?x3xf32>, %columns: tensor<2x?xf32>) -> (tensor<?x3xf32>, tensor<2x?xf32>) {
  // Only the argument whose rows have padding is unpacked, and only such a result is packed.
  // CHECK:      %[[DENSE:.*]] = stablehlo.reshape %arg1 {{.*}} -> tensor<10xf32>
  // CHECK-NEXT: %[[PADDED:.*]] = weir.regroup %[[DENSE]] {{.*}} -> tensor<2x5xf32>
  // CHECK-NEXT: %[[A:.*]] = stablehlo.negate %arg0
  // CHECK-NEXT: %[[B:.*]] = stablehlo.negate %[[PADDED]]
  // CHECK-NEXT: weir.mask %[[A]]
  // CHECK-NEXT: weir.regroup %[[B]] {{.*}} -> tensor<10xf32>
  %a = stablehlo.negate %rows : tensor<?x3xf32>
  %b = stablehlo.negate %columns : tensor<2x?xf32>
  return %a, %b : tensor<?x3xf32>, tensor<2x?xf32>
}
