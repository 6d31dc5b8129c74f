// RUN: weir-opt %s --weir-split-launches --target=cuda | FileCheck %s
// RUN: weir-opt %s --weir-split-launches --target=cuda | weir-opt --weir-split-launches --target=cuda | FileCheck %s

// The bias goes only to the second launch, where it is now operand 0.
// CHECK-LABEL: @split_k_leaves_the_epilogue_to_a_reduction(
// CHECK-SAME:    %[[X:[^:]+]]: tensor<32x500xbf16>, %[[BIAS:[^:]+]]:
// CHECK:      %[[PARTIAL:.+]] = fusion.dispatch phase(%[[X]]) config(#codegen.gpu<gemm, {{.*}}, split_k = 3>)
// CHECK:        codegen.split_k range 192 : tensor<3x32x32xf32>
// CHECK-NEXT:     stablehlo.dot_general {{.*}} -> tensor<32x32xf32>
// CHECK:      fusion.dispatch columns(%[[BIAS]], %[[PARTIAL]]) config(#codegen.gpu<columns,
// CHECK-SAME:     reusable = array<i64: 0, 0>
// CHECK:        %[[SUM:.+]] = stablehlo.reduce{{.*}} across dimensions = [0]
// CHECK:        %[[NARROW:.+]] = stablehlo.convert %[[SUM]]
// CHECK-NEXT:   stablehlo.add %[[NARROW]],
!x = tensor<32x500xbf16>
!y = tensor<32x32xbf16>
func.func @split_k_leaves_the_epilogue_to_a_reduction(%x: !x, %bias: !y) -> !y {
  %r = fusion.dispatch contraction(%x, %bias)
      config(#codegen.gpu<gemm, tile = [32, 32, 8], thread_tile = [4, 4, 8], threads = 64, stages = 2, split_k = 3>)
      attributes {reusable = array<i64: 0, 1>} : (!x, !y) -> !y {
  ^bb0(%a: !x, %b: !y):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (!x, !x) -> !y
    %s = stablehlo.add %d, %b : !y
    fusion.yield %s : !y
  }
  return %r : !y
}

// CHECK-LABEL: @a_long_top_k_keeps_k_of_each_run(
// CHECK:      %[[RUNS:.+]]:2 = fusion.dispatch phase(%{{.+}}) config(#codegen.gpu<sort, tile = [32]
// CHECK:        stablehlo.iota dim = 0 : tensor<100xi32>
// CHECK:        codegen.sort_runs({{.+}}) dim 0 run 32 keep 5 : {{.+}} -> (tensor<19xf32>, tensor<19xi32>)
// CHECK:          stablehlo.compare GT, {{.+}} TOTALORDER
// CHECK:      fusion.dispatch phase(%[[RUNS]]#0, %[[RUNS]]#1) config(#codegen.gpu<sort,
// CHECK:        %[[LAST:.+]]:2 = codegen.sort_runs({{.+}}) dim 0 run 32 keep 5 : {{.+}} -> (tensor<5xf32>, tensor<5xi32>)
// CHECK:        fusion.yield %[[LAST]]#1 :
func.func @a_long_top_k_keeps_k_of_each_run(%x: tensor<100xf32>) -> tensor<5xi32> {
  %r = fusion.dispatch top_k(%x) config(#codegen.gpu<sort, tile = [32], thread_tile = [1], threads = 32>)
      : (tensor<100xf32>) -> tensor<5xi32> {
  ^bb0(%a: tensor<100xf32>):
    %v, %i = chlo.top_k(%a, k = 5) : tensor<100xf32> -> (tensor<5xf32>, tensor<5xi32>)
    fusion.yield %i : tensor<5xi32>
  }
  return %r : tensor<5xi32>
}

// CHECK-LABEL: @long_runs_are_merged_eight_at_a_time(
// CHECK: codegen.sort_runs({{.+}}) dim 0 run 32 keep 20 : {{.+}} -> (tensor<320xf32>,
// CHECK: codegen.merge_runs({{.+}}) dim 0 run 20 keep 20 {ways = 8 : i64} : {{.+}} -> (tensor<40xf32>,
// CHECK: codegen.merge_runs({{.+}}) dim 0 run 20 keep 20 : {{.+}} -> (tensor<20xf32>,
func.func @long_runs_are_merged_eight_at_a_time(%x: tensor<500xf32>) -> tensor<20xi32> {
  %r = fusion.dispatch top_k(%x) config(#codegen.gpu<sort, tile = [32], thread_tile = [1], threads = 32>)
      : (tensor<500xf32>) -> tensor<20xi32> {
  ^bb0(%a: tensor<500xf32>):
    %v, %i = chlo.top_k(%a, k = 20) : tensor<500xf32> -> (tensor<20xf32>, tensor<20xi32>)
    fusion.yield %i : tensor<20xi32>
  }
  return %r : tensor<20xi32>
}

// CHECK-LABEL: @a_top_k_that_fits_its_tile_stays_whole(
// CHECK-NEXT: fusion.dispatch top_k(
func.func @a_top_k_that_fits_its_tile_stays_whole(%x: tensor<100xf32>) -> tensor<5xi32> {
  %r = fusion.dispatch top_k(%x) config(#codegen.gpu<sort, tile = [128], thread_tile = [1], threads = 128>)
      : (tensor<100xf32>) -> tensor<5xi32> {
  ^bb0(%a: tensor<100xf32>):
    %v, %i = chlo.top_k(%a, k = 5) : tensor<100xf32> -> (tensor<5xf32>, tensor<5xi32>)
    fusion.yield %i : tensor<5xi32>
  }
  return %r : tensor<5xi32>
}

// CHECK-LABEL: @a_scatter_sorts_its_indices_and_combines_its_updates(
// CHECK-SAME:    %[[X:[^:]+]]: tensor<8xf16>, %[[I:[^:]+]]: tensor<100x1xi32>, %[[U:[^:]+]]:
// CHECK:      %[[SORTED:.+]]:2 = fusion.dispatch sort(%[[I]]) config(#codegen.gpu<sort,
// CHECK:        stablehlo.select
// CHECK:        stablehlo.sort
// CHECK:      %[[CARRY:.+]] = fusion.dispatch phase(%[[U]], %[[SORTED]]#0, %[[SORTED]]#1) config(#codegen.gpu<combine_updates,
// CHECK:        codegen.combine_updates {{.+}} chunk 16 : {{.+}} -> tensor<7x1xf32>
// CHECK:      fusion.dispatch phase(%[[X]], %[[I]], %[[U]], %[[SORTED]]#0, %[[SORTED]]#1, %[[CARRY]]) config(#codegen.gpu<sorted_scatter,
// CHECK-SAME:     tied = array<i64: 0>
// CHECK:        codegen.sorted_scatter {{.+}} chunk 16
// CHECK-NEXT:     stablehlo.scatter
!t = tensor<8xf16>
!i = tensor<100x1xi32>
!u = tensor<100xf16>
func.func @a_scatter_sorts_its_indices_and_combines_its_updates(%x: !t, %i: !i, %u: !u) -> !t {
  %r = fusion.dispatch scatter(%x, %i, %u)
      config(#codegen.gpu<sorted_scatter, tile = [32], thread_tile = [1], threads = 32, chunk = 16>)
      attributes {tied = array<i64: 0>} : (!t, !i, !u) -> !t {
  ^bb0(%a: !t, %b: !i, %c: !u):
    %s = "stablehlo.scatter"(%a, %b, %c) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%old: tensor<f16>, %new: tensor<f16>):
      %sum = stablehlo.add %old, %new : tensor<f16>
      stablehlo.return %sum : tensor<f16>
    }) : (!t, !i, !u) -> !t
    fusion.yield %s : !t
  }
  return %r : !t
}
