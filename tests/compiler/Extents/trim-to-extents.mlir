// RUN: weir-compile %s --dim arg0:0=1..8 --emit trim-to-extents -o - \
// RUN:   | FileCheck %s --implicit-check-not weir.mask

func.func @main(%x: tensor<?x3xf32>) -> (tensor<3x3xf32>, tensor<?x3xf32>) {
  // The product takes over both masks, and its producer stops where it does.
  // CHECK: %[[Y:.*]] = stablehlo.exponential %arg0 {{.*}}weir.extents = [#weir.size<[[N:[^>]+]]>, 3]
  // CHECK: stablehlo.dot_general %[[Y]], %arg0{{.*}}weir.operand_extents = {{..}}#weir.size<[[N]]>, 3]
  %y = stablehlo.exponential %x : tensor<?x3xf32>
  %sums = stablehlo.dot_general %y, %x, contracting_dims = [0] x [0]
      : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<3x3xf32>

  // Nothing takes over the mask of a pad.
  // CHECK: weir.size {{.*}} = #weir.size<[[N]]>
  // CHECK: stablehlo.select {{.*}}weir.extents
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %padded = stablehlo.pad %x, %one, low = [0, 0], high = [2, 0], interior = [0, 0]
      : (tensor<?x3xf32>, tensor<f32>) -> tensor<?x3xf32>
  return %sums, %padded : tensor<3x3xf32>, tensor<?x3xf32>
}
