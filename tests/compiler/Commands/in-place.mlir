// RUN: weir-opt %s --weir-print-plans -o /dev/null | FileCheck %s
// Outputs, donations and updates on one device.

!t = tensor<16xf32>
module attributes {weir.device_count = 1} {

// CHECK-LABEL: function producers_write_outputs_directly
// CHECK-NEXT:    arena0: 0 bytes
// CHECK:         dispatch input0[0:64] -> output0[0:64]
// CHECK-NEXT:    barrier
// CHECK-NEXT:    dispatch output0[0:64] -> output0[0:64]
// CHECK-NEXT:    return output0[0:64], waits 0
func.func @producers_write_outputs_directly(%x: !t {weir.device = 0}) -> !t {
  %r = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) attributes {reusable = array<i64: 0, 0>} : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %b = fusion.dispatch loop(%a) attributes {reusable = array<i64: 0, 0>} : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %b : !t
  }
  return %r : !t
}

// CHECK-LABEL: function an_input_that_is_not_donated_is_copied
// CHECK:         copy input0[0:64] -> output0[0:64]
// CHECK-NEXT:    barrier
// CHECK-NEXT:    dispatch output0[0:64] -> output0[0:64]
func.func @an_input_that_is_not_donated_is_copied(%x: !t {weir.device = 0}) -> !t {
  %r = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) attributes {tied = array<i64: 0>} : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return %r : !t
}

// CHECK-LABEL: function readers_go_before_an_update
// CHECK:       partition 0
// CHECK-NEXT:    dispatch input0[0:64] -> output1[0:64]
// CHECK-NEXT:    barrier
// CHECK-NEXT:    dispatch input0[0:64] -> input0[0:64]
// CHECK-NEXT:    return input0[0:64]
func.func @readers_go_before_an_update(
    %x: !t {weir.device = 0, weir.donated = 0}) -> (!t, !t) {
  %r:2 = stream.partition attributes {weir.device = 0} : !t, !t {
    %updated = fusion.dispatch loop(%x) attributes {tied = array<i64: 0>} : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %read = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %updated, %read : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}

// CHECK-LABEL: function a_donation_that_needs_a_copy_is_ignored
// CHECK:       partition 0
// CHECK-NEXT:    dispatch input0[0:64] -> output0[0:64]
// CHECK-NEXT:    return output0[0:64]
func.func @a_donation_that_needs_a_copy_is_ignored(
    %x: !t {weir.device = 0, weir.donated = 0}) -> !t {
  %r = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return %r : !t
}

// CHECK-LABEL: function copies_join_the_last_partition
// CHECK:       partition 0
// CHECK-NEXT:    dispatch input0[0:64] -> output1[0:64]
// CHECK-NEXT:    copy input0[0:64] -> output2[0:64]
// CHECK-NEXT:    barrier
// CHECK-NEXT:    copy output1[16:32] -> output3[0:16]
// CHECK-NEXT:    copy output1[0:64] -> output0[0:64]
// CHECK-NOT:   partition
func.func @copies_join_the_last_partition(%x: !t {weir.device = 0})
    -> (!t, !t, !t, tensor<4xf32>) {
  %r = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  %part = fusion.view %r at 16 : !t -> tensor<4xf32>
  return %r, %r, %x, %part : !t, !t, !t, tensor<4xf32>
}

// CHECK-LABEL: function independent_chains_share_waves_and_bytes
// CHECK-NEXT:    arena0: 256 bytes, 256 live at once
// CHECK:         dispatch input0
// CHECK-NEXT:    dispatch input0
// CHECK-NEXT:    barrier
// CHECK-NEXT:    dispatch arena0
// CHECK-NEXT:    dispatch arena0
// CHECK-NEXT:    barrier
// CHECK-NEXT:    dispatch arena0{{.*}} -> arena0[0:64]
func.func @independent_chains_share_waves_and_bytes(
    %x: !t {weir.device = 0}) -> !t {
  %r = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %b = fusion.dispatch loop(%a) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %c = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %d = fusion.dispatch loop(%c) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %e = fusion.dispatch loop(%b, %d) : (!t, !t) -> !t {
    ^bb0(%i: !t, %j: !t): fusion.yield %i : !t }
    %f = fusion.dispatch loop(%e) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %f : !t
  }
  return %r : !t
}

}
