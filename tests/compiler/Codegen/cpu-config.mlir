// RUN: weir-opt %s --split-input-file --verify-diagnostics | FileCheck %s
// The syntax of #codegen.cpu, and each rule of its verifier.

// CHECK: #codegen.cpu<attention, tile = [6, 16], workgroup = [48], k_block = 128, rhs = packed, split_k = 4>
func.func private @f() attributes {c = #codegen.cpu<attention, tile = [6, 16],
    split_k = 4, rhs = packed, k_block = 128, workgroup = [48], prepack = false>}

// -----

// expected-error @+1 {{C1: expected 2 size(s) in 'tile' and 2 in 'workgroup'}}
#c = #codegen.cpu<gemm, tile = [16], k_block = 8, lhs = packed, rhs = packed>

// -----

// expected-error @+1 {{C1: expected 1 size(s) in 'tile' and 2 in 'workgroup'}}
#c = #codegen.cpu<loop, tile = [8], workgroup = [64]>

// -----

// expected-error @+1 {{C2: expected positive sizes}}
#c = #codegen.cpu<rows, tile = [0], workgroup = [4]>

// -----

// expected-error @+1 {{C2: expected positive sizes}}
#c = #codegen.cpu<rows, tile = [4], workgroup = [-4]>

// -----

// expected-error @+1 {{C2: expected positive sizes}}
#c = #codegen.cpu<loop, tile = [8], vector_dims = -1>

// -----

// expected-error @+1 {{and whole tiles in a workgroup's columns}}
#c = #codegen.cpu<loop, tile = [8], workgroup = [1, 12]>

// -----

// expected-error @+1 {{C3: 'rows' takes no 'k_block'}}
#c = #codegen.cpu<rows, tile = [4], k_block = 8>

// -----

// expected-error @+1 {{C3: 'gemm' needs 'rhs'}}
#c = #codegen.cpu<gemm, tile = [6, 16], k_block = 8, lhs = packed>

// -----

// expected-error @+1 {{C3: 'winograd' needs 'prepack'}}
#c = #codegen.cpu<winograd, tile = [6, 16], window = 4, k_block = 8, rhs = streamed>

// -----

// expected-error @+1 {{C4: expected a 'window' of 4 or 6}}
#c = #codegen.cpu<winograd, tile = [6, 16], window = 5, k_block = 8, rhs = streamed, prepack = true>

// -----

// expected-error @+1 {{and an 'lhs' that is packed or in_place}}
#c = #codegen.cpu<gemm, tile = [6, 16], k_block = 8, lhs = along_k, rhs = packed>
