// RUN: weir-opt %s --weir-kernel-ir --target=vulkan --split-input-file --verify-diagnostics -o /dev/null

!x = tensor<16x16xf16>
#matrices = #codegen.gpu<tensor_cores, tile = [16, 16, 16], warp_tile = [16, 16, 16], threads = 32, stages = 2>
func.func @only_a_variant_has_matrices(%x: !x) -> !x {
  // expected-error @below {{cannot run as one launch of}}
  %r = fusion.dispatch contraction(%x) config(#matrices) : (!x) -> !x {
  ^bb0(%a: !x):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (!x, !x) -> !x
    fusion.yield %d : !x
  }
  return %r : !x
}

// -----

!x = tensor<16x16xf16>
#matrices = #codegen.gpu<tensor_cores, tile = [16, 16, 16], warp_tile = [16, 16, 16], threads = 32, stages = 2>
#config = #codegen.gpu<gemm, tile = [16, 32, 8], thread_tile = [4, 4, 8], threads = 32, stages = 2, variants = {intel_matrices = #matrices}>
func.func @a_warp_is_a_subgroup_of_its_class(%x: !x) -> !x {
  // expected-error @below {{cannot run its variant 'intel_matrices' as one launch of}}
  %r = fusion.dispatch contraction(%x) config(#config) : (!x) -> !x {
  ^bb0(%a: !x):
    %d = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (!x, !x) -> !x
    fusion.yield %d : !x
  }
  return %r : !x
}
