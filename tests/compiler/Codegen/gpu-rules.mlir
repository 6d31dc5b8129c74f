// RUN: weir-opt %s --split-input-file --verify-diagnostics
// The numbered rules of `#codegen.gpu`, and of the ops that launches are made of.

// expected-error @below {{V1: expected a tile and a warp_tile of rank 3}}
#config = #codegen.gpu<tensor_cores, tile = [16, 16, 16], thread_tile = [4, 4, 16], threads = 16>

// -----

// expected-error @below {{V2: 96 is not 1 times a power of two}}
#config = #codegen.gpu<loop, tile = [96], thread_tile = [1], threads = 96>

// -----

// expected-error @below {{V3: expected as many threads as the tiles give, from 1 to 1024}}
#config = #codegen.gpu<loop, tile = [64], thread_tile = [2], threads = 64>

// -----

// expected-error @below {{V3: expected as many threads as the tiles give, from 128 to 1024}}
#config = #codegen.gpu<rows, tile = [1, 64], thread_tile = [1, 1], threads = 64>

// -----

// expected-error @below {{V4: this emitter has no vectors of}}
#config = #codegen.gpu<loop, tile = [512], thread_tile = [16], threads = 32>

// -----

// expected-error @below {{V4: this emitter has no vectors of}}
#config = #codegen.gpu<rows, tile = [4, 128], thread_tile = [4, 1], threads = 128>

// -----

// expected-error @below {{V5: no main loop has these tiles and stages}}
#config = #codegen.gpu<gemm, tile = [16, 16, 4], thread_tile = [4, 4, 4], threads = 16, stages = 1>

// -----

// expected-error @below {{V6: split_k is under 1}}
#config = #codegen.gpu<gemv, tile = [1, 1, 128], thread_tile = [1, 1, 1], threads = 128, split_k = 0>

// -----

// expected-error @below {{V4: this emitter has no vectors of}}
#config = #codegen.gpu<packed_gemv, tile = [1, 4, 1024], thread_tile = [1, 4, 8], threads = 128, integer_dot = true>

// -----

// expected-error @below {{V7: attention cannot share out these tiles}}
#config = #codegen.gpu<attention, tile = [64, 64, 8], thread_tile = [8, 4, 8], threads = 128, stages = 2>

// -----

func.func @split_k_of_no_contraction(%x: tensor<8xf32>) {
  // expected-error @below {{V1: the body must yield one contraction}}
  %r = codegen.split_k range 64 : tensor<2x8xf32> {
    fusion.yield %x : tensor<8xf32>
  }
  return
}

// -----

func.func @split_k_of_another_shape(%x: tensor<8xf32>) {
  // expected-error @below {{V2: }}
  %r = codegen.split_k range 64 : tensor<2x3xf32> {
    %d = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0] : (tensor<8xf32>, tensor<8xf32>) -> tensor<f32>
    fusion.yield %d : tensor<f32>
  }
  return
}

// -----

func.func @split_k_inside_a_tile(%x: tensor<8xf32>) {
  // expected-error @below {{V3: the range must be a positive multiple of 64}}
  %r = codegen.split_k range 4 : tensor<2xf32> {
    %d = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0] : (tensor<8xf32>, tensor<8xf32>) -> tensor<f32>
    fusion.yield %d : tensor<f32>
  }
  return
}

// -----

func.func @runs_along_no_dimension(%x: tensor<8xf32>) {
  // expected-error @below {{V1: }}
  %r = codegen.sort_runs(%x) dim 1 run 4 keep 4 : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }
  return
}

// -----

func.func @runs_of_three(%x: tensor<8xf32>) {
  // expected-error @below {{V2: the run must be a power of two}}
  %r = codegen.sort_runs(%x) dim 0 run 3 keep 3 : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }
  return
}

// -----

func.func @more_kept_than_merged(%x: tensor<8xf32>) {
  // expected-error @below {{V2: }}
  %r = codegen.merge_runs(%x) dim 0 run 2 keep 5 : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }
  return
}

// -----

func.func @more_results_than_kept(%x: tensor<8xf32>) {
  // expected-error @below {{V3: the results must keep 6 elements}}
  %r = codegen.merge_runs(%x) dim 0 run 2 keep 3 : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }
  return
}

// -----

func.func @runs_without_a_comparator(%x: tensor<8xf32>) {
  // expected-error @below {{V4: }}
  %r = codegen.merge_runs(%x) dim 0 run 2 keep 4 : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }
  return
}

// -----

func.func @three_ways(%x: tensor<8xf32>) {
  // expected-error @below {{V2: the ways must be 2, 4 or 8}}
  %r = codegen.merge_runs(%x) dim 0 run 2 keep 6 {ways = 3} : (tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }
  return
}

// -----

func.func @scan_of_another_shape(%x: tensor<2x8xf32>, %zero: tensor<f32>, %totals: tensor<2xf32>) {
  // expected-error @below {{V1: }}
  %r = codegen.scan(%zero, %totals, %x) : (tensor<f32>, tensor<2xf32>, tensor<2x8xf32>) -> tensor<16xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }
  return
}

// -----

func.func @blocks_without_totals(%x: tensor<2x8xf32>, %zero: tensor<f32>, %totals: tensor<2xf32>) {
  // expected-error @below {{V2: }}
  %r = codegen.scan(%zero, %x) : (tensor<f32>, tensor<2x8xf32>) -> tensor<2x8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }
  return
}

// -----

func.func @running_difference(%x: tensor<2x8xf32>, %zero: tensor<f32>, %totals: tensor<2xf32>) {
  // expected-error @below {{V3: the body must commute}}
  %r = codegen.scan(%zero, %totals, %x) : (tensor<f32>, tensor<2xf32>, tensor<2x8xf32>) -> tensor<2x8xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.subtract %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }
  return
}

// -----

func.func @empty_chunks(%i: tensor<8xi32>, %u: tensor<8x2xf32>) {
  // expected-error @below {{V1: }}
  %r = codegen.combine_updates %i, %i (%u) chunk 0 : (tensor<8xi32>, tensor<8xi32>, tensor<8x2xf32>) -> tensor<2x2xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }
  return
}

// -----

func.func @too_few_rows_of_updates(%i: tensor<8xi32>, %u: tensor<2x2xf32>) {
  // expected-error @below {{V2: the inputs must have a row for each destination}}
  %r = codegen.combine_updates %i, %i (%u) chunk 4 : (tensor<8xi32>, tensor<8xi32>, tensor<2x2xf32>) -> tensor<2x2xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }
  return
}

// -----

func.func @too_many_carries(%i: tensor<8xi32>, %u: tensor<8x2xf32>) {
  // expected-error @below {{V3: the results must have a row for each chunk}}
  %r = codegen.combine_updates %i, %i (%u) chunk 4 : (tensor<8xi32>, tensor<8xi32>, tensor<8x2xf32>) -> tensor<8x2xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }
  return
}

// -----

func.func @updates_without_a_combiner(%i: tensor<8xi32>, %u: tensor<8x2xf32>) {
  // expected-error @below {{V4: }}
  %r = codegen.combine_updates %i, %i (%u) chunk 4 : (tensor<8xi32>, tensor<8xi32>, tensor<8x2xf32>) -> tensor<2x2xf32> {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }
  return
}

// -----

func.func @too_few_destinations(%x: tensor<8xf32>, %i: tensor<8xi32>, %short: tensor<4xi32>) {
  // expected-error @below {{V1: }}
  %r = codegen.sorted_scatter %short, %i () chunk 8 : (tensor<4xi32>, tensor<8xi32>) -> tensor<8xf32> {
    %s = "stablehlo.scatter"(%x, %i, %x) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      stablehlo.return %b : tensor<f32>
    }) : (tensor<8xf32>, tensor<8xi32>, tensor<8xf32>) -> tensor<8xf32>
    fusion.yield %s : tensor<8xf32>
  }
  return
}

// -----

func.func @sorted_scatter_of_no_scatter(%x: tensor<8xf32>, %i: tensor<8xi32>) {
  // expected-error @below {{V2: the body must yield one scatter}}
  %r = codegen.sorted_scatter %i, %i () chunk 8 : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xf32> {
    fusion.yield %x : tensor<8xf32>
  }
  return
}

// -----

func.func @chunks_without_carries(%x: tensor<8xf32>, %i: tensor<8xi32>) {
  // expected-error @below {{V3: the number of carries is 0, expected 1}}
  %r = codegen.sorted_scatter %i, %i () chunk 4 : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xf32> {
    %s = "stablehlo.scatter"(%x, %i, %x) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      stablehlo.return %b : tensor<f32>
    }) : (tensor<8xf32>, tensor<8xi32>, tensor<8xf32>) -> tensor<8xf32>
    fusion.yield %s : tensor<8xf32>
  }
  return
}

// -----

#other = #codegen.gpu<gemv, tile = [1, 1, 128], thread_tile = [1, 1, 1], threads = 128, split_k = 2>
// expected-error @below {{V8: expected "intel" to name a class of device, with a configuration that has the same split_k}}
#config = #codegen.gpu<gemv, tile = [1, 1, 128], thread_tile = [1, 1, 1], threads = 128, variants = {intel = #other}>

// -----

#other = #codegen.gpu<loop, tile = [64], thread_tile = [1], threads = 64>
// expected-error @below {{V8: expected "radeon" to name a class of device}}
#config = #codegen.gpu<loop, tile = [64], thread_tile = [2], threads = 32, variants = {radeon = #other}>

// -----

func.func @merged_outside_a_dispatch(%x: tensor<8xf32>) {
  // expected-error @below {{V1: the body must hold dispatches}}
  %r = codegen.merged prologues [] : tensor<8xf32> {
    fusion.yield %x : tensor<8xf32>
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @member_with_other_threads(%x: !t) {
  %r = fusion.dispatch phase(%x) config(#codegen.gpu<merged, tile = [32], thread_tile = [1], threads = 32>) : (!t) -> !t {
  ^bb0(%a: !t):
    // expected-error @below {{V2: a member's threads is 64, expected 32}}
    %m = codegen.merged prologues [] : !t {
      %y = fusion.dispatch loop(%a) config(#codegen.gpu<loop, tile = [64], thread_tile = [1], threads = 64>) : (!t) -> !t {
      ^bb0(%b: !t):
        fusion.yield %b : !t
      }
      fusion.yield %y : !t
    }
    fusion.yield %m : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @prologue_that_no_member_reads(%x: !t) {
  %r = fusion.dispatch phase(%x) config(#codegen.gpu<merged, tile = [32], thread_tile = [1], threads = 32>) : (!t) -> !t {
  ^bb0(%a: !t):
    // expected-error @below {{V3: a prologue must be read}}
    %m = codegen.merged prologues [0] : !t {
      %y = fusion.dispatch loop(%a) config(#codegen.gpu<loop, tile = [32], thread_tile = [1], threads = 32>) : (!t) -> !t {
      ^bb0(%b: !t):
        fusion.yield %b : !t
      }
      fusion.yield %y : !t
    }
    fusion.yield %m : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @member_that_stores_nothing(%x: !t) {
  %r = fusion.dispatch phase(%x) config(#codegen.gpu<merged, tile = [32], thread_tile = [1], threads = 32>) : (!t) -> !t {
  ^bb0(%a: !t):
    // expected-error @below {{V4: only a prologue's results}}
    %m = codegen.merged prologues [] : !t {
      %y = fusion.dispatch loop(%a) config(#codegen.gpu<loop, tile = [32], thread_tile = [1], threads = 32>) : (!t) -> !t {
      ^bb0(%b: !t):
        fusion.yield %b : !t
      }
      fusion.yield %a : !t
    }
    fusion.yield %m : !t
  }
  return
}

// -----

// expected-error @below {{V7: attention cannot share out these tiles among warps}}
#config = #codegen.gpu<attention, tile = [64, 64, 72], warp_tile = [16, 64, 72], threads = 128>
