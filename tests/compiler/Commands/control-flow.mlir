// RUN: weir-opt %s --weir-print-plans -o /dev/null | FileCheck %s
// Values that loops carry and branches give.

!t = tensor<16xf32>
module attributes {weir.device_count = 1} {

// CHECK-LABEL: function a_loop_updates_a_donated_input_in_place
// CHECK-NOT:     copy
// CHECK:         dispatch input0[0:64] -> input0[0:64]
// CHECK-NEXT:    go to 2 1 for 3 iterations
// CHECK-NOT:     copy
// CHECK:         return input0[0:64], waits 0
func.func @a_loop_updates_a_donated_input_in_place(
    %x: !t {weir.device = 0, weir.donated = 0}) -> !t {
  %r = weir.repeat 3(%x) attributes {weir.devices = array<i64: 0>} : !t {
  ^bb0(%carried: !t):
    %next = stream.partition attributes {weir.device = 0} : !t {
      %a = fusion.dispatch loop(%carried) attributes {tied = array<i64: 0>} : (!t) -> !t {
      ^bb0(%i: !t): fusion.yield %i : !t }
      fusion.yield %a : !t
    }
    stablehlo.return %next : !t
  }
  return %r : !t
}

// CHECK-LABEL: function a_captured_value_survives_each_iteration
// CHECK:       block 1
// CHECK-NEXT:    partition 1
// CHECK-NEXT:    copy input0[0:64] -> output0[0:64]
// CHECK:         dispatch output0[0:64] -> output0[0:64]
func.func @a_captured_value_survives_each_iteration(
    %x: !t {weir.device = 0, weir.donated = 0},
    %y: !t {weir.device = 0}) -> !t {
  %r = weir.repeat 3(%y) attributes {weir.devices = array<i64: 0>} : !t {
  ^bb0(%carried: !t):
    %next = stream.partition attributes {weir.device = 0} : !t {
      %a = fusion.dispatch loop(%x) attributes {tied = array<i64: 0>} : (!t) -> !t {
      ^bb0(%i: !t): fusion.yield %i : !t }
      fusion.yield %a : !t
    }
    stablehlo.return %next : !t
  }
  return %r : !t
}

// CHECK-LABEL: function a_swap_goes_through_a_temporary
// CHECK:       block 1
// CHECK-NEXT:    partition 0
// CHECK-NEXT:    copy [[A:input.\[0:64\]]] -> arena0[0:64]
// CHECK-NEXT:    barrier
// CHECK-NEXT:    copy [[B:input.\[0:64\]]] -> [[A]]
// CHECK-NEXT:    barrier
// CHECK-NEXT:    copy arena0[0:64] -> [[B]]
func.func @a_swap_goes_through_a_temporary(
    %x: !t {weir.device = 0, weir.donated = 0},
    %y: !t {weir.device = 0, weir.donated = 1}) -> (!t, !t) {
  %r:2 = weir.repeat 3(%x, %y)
      attributes {weir.devices = array<i64: 0, 0>} : !t, !t {
  ^bb0(%a: !t, %b: !t):
    stablehlo.return %b, %a : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}

// CHECK-LABEL: function a_branch_updates_what_another_passes_on
// CHECK:         go to 1 2 by input1[0:4]
// CHECK-NOT:     copy
// CHECK:         dispatch input0[0:64] -> input0[0:64]
// CHECK-NOT:     copy
// CHECK:         return input0[0:64], waits 0
func.func @a_branch_updates_what_another_passes_on(
    %x: !t {weir.device = 0, weir.donated = 0},
    %index: tensor<i32> {weir.device = 0}) -> !t {
  %r = "stablehlo.case"(%index) ({
    %updated = stream.partition attributes {weir.device = 0} : !t {
      %a = fusion.dispatch loop(%x) attributes {tied = array<i64: 0>} : (!t) -> !t {
      ^bb0(%i: !t): fusion.yield %i : !t }
      fusion.yield %a : !t
    }
    stablehlo.return %updated : !t
  }, {
    stablehlo.return %x : !t
  }) {weir.devices = array<i64: 0>} : (tensor<i32>) -> !t
  return %r : !t
}

}
