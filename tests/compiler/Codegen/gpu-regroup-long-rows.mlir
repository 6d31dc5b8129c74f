// RUN: weir-opt %s --weir-regroup-long-rows --target=cuda | FileCheck %s

!x = tensor<4x20000xf32>
!r = tensor<4xf32>
!s = tensor<f32>

// CHECK-LABEL: @a_pass_over_long_rows_becomes_a_launch(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK:      %[[BLOCKS:.+]] = fusion.dispatch rows(%[[X]])
// CHECK:        stablehlo.reduce{{.*}} (tensor<4x10x2000xf32>, tensor<f32>) -> tensor<4x10xf32>
// CHECK:      fusion.dispatch rows(%[[X]], %[[BLOCKS]])
// CHECK:        stablehlo.reduce{{.*}} (tensor<4x10xf32>, tensor<f32>) -> tensor<4xf32>
// CHECK:        stablehlo.divide
func.func @a_pass_over_long_rows_becomes_a_launch(%x: !x) -> !x {
  %y = fusion.dispatch rows(%x) : (!x) -> !x {
  ^bb0(%a: !x):
    %zero = stablehlo.constant dense<0.0> : !s
    %sum = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [1] : (!x, !s) -> !r
    %all = stablehlo.broadcast_in_dim %sum, dims = [0] : (!r) -> !x
    %share = stablehlo.divide %a, %all : !x
    fusion.yield %share : !x
  }
  return %y : !x
}

// The second reader takes the sums in another order than its own rows.
// CHECK-LABEL: @a_short_reduction_moves_only_into_readers_of_its_rows(
// CHECK-SAME:    %[[P:[^:]+]]:
// CHECK-NEXT: fusion.dispatch rows(%[[P]]) : {{.*}} -> tensor<4x20000xf32>
// CHECK:      %[[SUMS:.+]] = fusion.dispatch rows(%[[P]]) : {{.*}} -> tensor<4xf32>
// CHECK:      fusion.dispatch loop(%[[SUMS]])
!p = tensor<4x16xf32>
func.func @a_short_reduction_moves_only_into_readers_of_its_rows(%p: !p) -> (!x, tensor<20000x4xf32>) {
  %first = fusion.dispatch rows(%p) : (!p) -> !r {
  ^bb0(%a: !p):
    %zero = stablehlo.constant dense<0.0> : !s
    %sum = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [1] : (!p, !s) -> !r
    fusion.yield %sum : !r
  }
  %rows = fusion.dispatch loop(%first) : (!r) -> !x {
  ^bb0(%a: !r):
    %all = stablehlo.broadcast_in_dim %a, dims = [0] : (!r) -> !x
    fusion.yield %all : !x
  }
  %second = fusion.dispatch rows(%p) : (!p) -> !r {
  ^bb0(%a: !p):
    %zero = stablehlo.constant dense<0.0> : !s
    %sum = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [1] : (!p, !s) -> !r
    fusion.yield %sum : !r
  }
  %columns = fusion.dispatch loop(%second) : (!r) -> tensor<20000x4xf32> {
  ^bb0(%a: !r):
    %all = stablehlo.broadcast_in_dim %a, dims = [1] : (!r) -> tensor<20000x4xf32>
    fusion.yield %all : tensor<20000x4xf32>
  }
  return %rows, %columns : !x, tensor<20000x4xf32>
}
