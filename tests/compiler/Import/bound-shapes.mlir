// RUN: weir-compile %s --dim arg0:0=1..8 --emit bound-shapes -o - | FileCheck %s

// CHECK:      @main(%[[X:[^:]+]]: tensor<8x3xf32> {weir.extents = [#weir.size<[[N:[^>]+]]>, 3]})
// CHECK-SAME:   tensor<8x8xf32>
// CHECK-SAME:   tensor<24xf32> {weir.extents = [#weir.size<3 * [[N]]>]}
func.func @main(%x: tensor<?x3xf32>) -> (tensor<?x?xf32>, tensor<3x3xf32>, tensor<?xf32>, tensor<i32>) {
  // Padding that is not summed needs no mask.
  // CHECK: stablehlo.dot_general %[[X]], %[[X]], contracting_dims = [1] x [1]
  %rows = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1]
      : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x?xf32>

  // CHECK: %[[LHS:.*]] = weir.mask %[[X]] to [#weir.size<[[N]]>, 3] with
  // CHECK: %[[RHS:.*]] = weir.mask %[[X]] to [#weir.size<[[N]]>, 3] with
  // CHECK: stablehlo.dot_general %[[LHS]], %[[RHS]], contracting_dims = [0] x [0]
  %columns = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0]
      : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<3x3xf32>

  // The live elements come first in both shapes, so none has to move.
  // CHECK: %[[COUNT:.*]] = weir.size : tensor<i32> = #weir.size<3 * [[N]]>
  // CHECK: %[[FLAT:.*]] = stablehlo.reshape %[[X]]
  // CHECK: return %{{.*}}, %[[FLAT]], %[[COUNT]]
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x3xf32>) -> tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %count = stablehlo.multiply %n, %three : tensor<i32>
  %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
  %flat = stablehlo.dynamic_reshape %x, %shape : (tensor<?x3xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %rows, %columns, %flat, %count : tensor<?x?xf32>, tensor<3x3xf32>, tensor<?xf32>, tensor<i32>
}
