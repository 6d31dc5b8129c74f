// RUN: weir-opt %s --weir-fuse-scatter-indices --target=cuda | FileCheck %s

!x = tensor<400xf32>
!i = tensor<300x1xi32>
!u = tensor<300xf32>
#numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>

// CHECK-LABEL: @indices_that_count_up_are_unique(
// CHECK-NEXT: fusion.dispatch scatter(
// CHECK:        stablehlo.iota
// CHECK:        unique_indices = true
func.func @indices_that_count_up_are_unique(%x: !x, %u: !u) -> !x {
  %i = fusion.dispatch loop() : () -> !i {
    %count = stablehlo.iota dim = 0 : !i
    fusion.yield %count : !i
  }
  %r = fusion.dispatch scatter(%x, %i, %u) attributes {tied = array<i64: 0>} : (!x, !i, !u) -> !x {
  ^bb0(%a: !x, %b: !i, %c: !u):
    %s = "stablehlo.scatter"(%a, %b, %c) <{scatter_dimension_numbers = #numbers}> ({
    ^bb0(%old: tensor<f32>, %new: tensor<f32>):
      stablehlo.return %new : tensor<f32>
    }) : (!x, !i, !u) -> !x
    fusion.yield %s : !x
  }
  return %r : !x
}

// CHECK-LABEL: @a_count_that_wraps_around_is_not_unique(
// CHECK-NEXT: fusion.dispatch scatter(
// CHECK-NOT:    unique_indices = true
func.func @a_count_that_wraps_around_is_not_unique(%x: !x, %u: !u) -> !x {
  %i = fusion.dispatch loop() : () -> !i {
    %count = stablehlo.iota dim = 0 : !i
    %byte = stablehlo.convert %count : (!i) -> tensor<300x1xui8>
    %wrapped = stablehlo.convert %byte : (tensor<300x1xui8>) -> !i
    fusion.yield %wrapped : !i
  }
  %r = fusion.dispatch scatter(%x, %i, %u) attributes {tied = array<i64: 0>} : (!x, !i, !u) -> !x {
  ^bb0(%a: !x, %b: !i, %c: !u):
    %s = "stablehlo.scatter"(%a, %b, %c) <{scatter_dimension_numbers = #numbers}> ({
    ^bb0(%old: tensor<f32>, %new: tensor<f32>):
      stablehlo.return %new : tensor<f32>
    }) : (!x, !i, !u) -> !x
    fusion.yield %s : !x
  }
  return %r : !x
}
