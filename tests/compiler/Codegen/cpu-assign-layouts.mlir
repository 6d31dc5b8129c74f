// RUN: weir-opt %s --split-input-file --weir-configure --weir-assign-layouts \
// RUN:   --target=cpu --mlir-print-local-scope | FileCheck %s

!m = tensor<64x64xf32>

// The panels are as wide as the first reader's tile, which is written by hand.
// The second reader wants the transposed layout, and packs in each call instead.
// CHECK-LABEL: fusion.global @w
// CHECK:         fusion.dispatch repack({{.*}} config(#codegen.cpu<repack, tile = [8],
// CHECK-SAME:      -> tensor<64x64xf32, [[PANELS:#fusion.layout<order = \[1, 0\], dim = 1, block = 32>]]>
// CHECK-LABEL: @readers_share_the_first_layout(
// CHECK-NEXT:    %[[W:.*]] = fusion.load @w : tensor<64x64xf32, [[PANELS]]>
// CHECK-NEXT:    contraction(%arg0, %[[W]]) {{.*}} tile = [2, 32], {{.*}} rhs = streamed, prepack = true>
// CHECK:         contraction(%arg0, %[[W]]) {{.*}} tile = [6, 16], {{.*}} rhs = packed>
fusion.global @w {
  %w = weir.weight "w" : !m
  fusion.yield %w : !m
}
func.func @readers_share_the_first_layout(%x: !m) -> (!m, !m) {
  %w = fusion.load @w : !m
  %a = fusion.dispatch contraction(%x, %w) config(#codegen.cpu<gemm, tile = [2, 32],
      workgroup = [64, 64], k_block = 64, lhs = in_place, rhs = streamed, prepack = true>) : (!m, !m) -> !m {
  ^bb0(%l: !m, %r: !m):
    %p = stablehlo.dot_general %l, %r, contracting_dims = [1] x [0] : (!m, !m) -> !m
    fusion.yield %p : !m
  }
  %b = fusion.dispatch contraction(%x, %w) : (!m, !m) -> !m {
  ^bb0(%l: !m, %r: !m):
    %p = stablehlo.dot_general %l, %r, contracting_dims = [1] x [1] : (!m, !m) -> !m
    fusion.yield %p : !m
  }
  return %a, %b : !m, !m
}

// -----

!m = tensor<64x64xf32>

// CHECK-LABEL: @a_returned_weight_stays_row_major(
// CHECK-NEXT:    fusion.load @w : tensor<64x64xf32>
// CHECK-NEXT:    contraction({{.*}} rhs = packed>
fusion.global @w {
  %w = weir.weight "w" : !m
  fusion.yield %w : !m
}
func.func @a_returned_weight_stays_row_major(%x: !m) -> (!m, !m) {
  %w = fusion.load @w : !m
  %a = fusion.dispatch contraction(%x, %w) : (!m, !m) -> !m {
  ^bb0(%l: !m, %r: !m):
    %p = stablehlo.dot_general %l, %r, contracting_dims = [1] x [0] : (!m, !m) -> !m
    fusion.yield %p : !m
  }
  return %a, %w : !m, !m
}

// -----

!large = tensor<1x24x24x32xf32>
!small = tensor<1x7x7x32xf32>
!w = tensor<3x3x32x32xf32>

// CHECK-LABEL: fusion.global @filters
// CHECK:         config(#codegen.cpu<winograd_filters, {{.*}} dim = 3, block = 16, window = 6>>
// CHECK:       fusion.global @[[SECOND:filters_[0-9]+]]
// CHECK-NEXT:    weir.weight "filters"
// CHECK-NEXT:    config(#codegen.cpu<winograd_filters, {{.*}} dim = 3, block = 16, window = 4>>
// CHECK-LABEL: @each_window_gets_a_global(
// CHECK-DAG:     %[[SIX:.*]] = fusion.load @filters :
// CHECK-DAG:     %[[FOUR:.*]] = fusion.load @[[SECOND]] :
// CHECK:         contraction(%arg0, %[[SIX]]) config(#codegen.cpu<winograd, {{.*}} window = 6
// CHECK:         contraction(%arg1, %[[FOUR]]) config(#codegen.cpu<winograd, {{.*}} window = 4
fusion.global @filters {
  %w = weir.weight "filters" : !w
  fusion.yield %w : !w
}
func.func @each_window_gets_a_global(%x: !large, %y: !small) -> (!large, !small) {
  %w = fusion.load @filters : !w
  %a = fusion.dispatch contraction(%x, %w) : (!large, !w) -> !large {
  ^bb0(%l: !large, %r: !w):
    %c = stablehlo.convolution(%l, %r) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1, feature_group_count = 1} : (!large, !w) -> !large
    fusion.yield %c : !large
  }
  %b = fusion.dispatch contraction(%y, %w) : (!small, !w) -> !small {
  ^bb0(%l: !small, %r: !w):
    %c = stablehlo.convolution(%l, %r) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1, feature_group_count = 1} : (!small, !w) -> !small
    fusion.yield %c : !small
  }
  return %a, %b : !large, !small
}
