// RUN: weir-opt %s --weir-check-manual-regions --split-input-file --verify-diagnostics | FileCheck %s

!t = tensor<4xf32>
module attributes {spmd.mesh_size = 2} {
// CHECK-LABEL: @only_the_loop_inside_a_region_is_manual(
func.func @only_the_loop_inside_a_region_is_manual(%x: tensor<8xf32>) -> tensor<8xf32> {
  %part = spmd.enter %x <[2] on [0, 1]> manual <[2] on [0, 1]> : tensor<8xf32> -> !t
  // CHECK: weir.repeat 3({{.*}}) attributes {spmd.manual} :
  %inside = weir.repeat 3(%part) : !t {
  ^bb0(%carried: !t):
    %sum = spmd.collective all_reduce add %carried by 2 of [0, 1] {pieces = 1, reason = "psum"} : !t -> !t
    stablehlo.return %sum : !t
  }
  %whole = spmd.leave %inside <[2] on [0, 1]> manual <[2] on [0, 1]> : !t -> tensor<8xf32>
  // CHECK: weir.repeat 5(%{{[0-9]+}}) :
  %outside = weir.repeat 5(%whole) : tensor<8xf32> {
  ^bb0(%carried: tensor<8xf32>):
    stablehlo.return %carried : tensor<8xf32>
  }
  return %outside : tensor<8xf32>
}
}

// -----

!t = tensor<4xf32>
module attributes {spmd.mesh_size = 2} {
func.func @a_collective_outside_a_region_is_refused(%x: !t) -> !t {
  // expected-error @+2 {{psum is outside a manual region, in a program for 2 devices}}
  // expected-note @+1 {{use shard_map}}
  %sum = spmd.collective all_reduce add %x by 2 of [0, 1] {pieces = 1, reason = "psum"} : !t -> !t
  return %sum : !t
}
}

// -----

module attributes {spmd.mesh_size = 2} {
func.func @a_shard_that_escapes_its_region_is_refused(%x: tensor<8xf32>) -> tensor<4xf32> {
  // expected-error @+2 {{a use of one device's part of a tensor is outside a manual region}}
  // expected-note @+1 {{use shard_map}}
  %part = spmd.enter %x <[2] on [0, 1]> manual <[2] on [0, 1]> : tensor<8xf32> -> tensor<4xf32>
  return %part : tensor<4xf32>
}
}

// -----

!t = tensor<4xf32>
module attributes {spmd.mesh_size = 2} {
func.func @a_transfer_is_refused(%x: !t) -> !t {
  // expected-error @+2 {{weir.transfer cannot be used in a sharded program}}
  // expected-note @+1 {{use a sharding constraint}}
  %moved = weir.transfer %x to 1 : !t
  return %moved : !t
}
}
