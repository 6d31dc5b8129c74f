// RUN: weir-opt %s --weir-print-plans -o /dev/null | FileCheck %s
// Reuse must be safe while each device runs on its own.

!t = tensor<16xf32>
module attributes {weir.device_count = 2} {

// Device 0 may send the second value while device 1 still reads the first.
// CHECK-LABEL: function unordered_transfers_do_not_share_bytes
// CHECK:         transfer arena0[0:64] -> arena1[0:64]
// CHECK:       partition 2 on device 0{{$}}
// CHECK:         transfer arena0[0:64] -> arena1[64:128]
func.func @unordered_transfers_do_not_share_bytes(
    %x: !t {weir.device = 0}) -> (!t, !t) {
  %first = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %sent = stream.async.transfer %a from 0 to 1 by 0 {weir.device = 1} : !t
    fusion.yield %sent : !t
  }
  %y = stream.partition attributes {weir.device = 1} : !t {
    %a = fusion.dispatch loop(%first) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  %second = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %sent = stream.async.transfer %a from 0 to 1 by 0 {weir.device = 1} : !t
    fusion.yield %sent : !t
  }
  %z = stream.partition attributes {weir.device = 1} : !t {
    %a = fusion.dispatch loop(%second) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return %y, %z : !t, !t
}

// CHECK-LABEL: function a_donated_input_waits_for_its_readers
// CHECK:       partition 1 on device 0, extra waits 0
// CHECK-NEXT:    dispatch input0[0:64] -> input0[0:64]
func.func @a_donated_input_waits_for_its_readers(
    %x: !t {weir.device = 0, weir.donated = 0}) -> (!t, !t) {
  %sent = stream.partition attributes {weir.device = 1} : !t {
    %a = stream.async.transfer %x from 0 to 1 by 1 {weir.device = 1} : !t
    fusion.yield %a : !t
  }
  %updated = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) attributes {tied = array<i64: 0>} : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return %updated, %sent : !t, !t
}

// CHECK-LABEL: function a_transfer_waits_for_the_last_iteration
// CHECK:       block 1
// CHECK-NEXT:  partition 0 on device 0, extra waits 1
// CHECK:         transfer arena0[0:64] -> arena1[0:64]
// CHECK-NEXT:  partition 1 on device 1, waits 0{{$}}
func.func @a_transfer_waits_for_the_last_iteration(
    %x: !t {weir.device = 0},
    %y: !t {weir.device = 1, weir.donated = 0}) -> !t {
  %r = weir.repeat 3(%y) attributes {weir.devices = array<i64: 1>} : !t {
  ^bb0(%sum: !t):
    %term = stream.partition attributes {weir.device = 0} : !t {
      %a = fusion.dispatch loop(%x) : (!t) -> !t {
      ^bb0(%i: !t): fusion.yield %i : !t }
      %sent = stream.async.transfer %a from 0 to 1 by 0 {weir.device = 1} : !t
      fusion.yield %sent : !t
    }
    %next = stream.partition attributes {weir.device = 1} : !t {
      %a = fusion.dispatch loop(%sum, %term) attributes {reusable = array<i64: 0, 0>} : (!t, !t) -> !t {
      ^bb0(%i: !t, %j: !t): fusion.yield %i : !t }
      fusion.yield %a : !t
    }
    stablehlo.return %next : !t
  }
  return %r : !t
}

// In place, the dispatch on device 0 would wait for work that it does not need.
// CHECK-LABEL: function only_a_copy_waits_for_a_remote_reader
// CHECK:       partition 1 on device 0{{$}}
// CHECK-NEXT:    dispatch input0[0:64] -> arena0[0:64]
// CHECK-NEXT:  partition 2 on device 0, waits 1, extra waits 0
// CHECK-NEXT:    copy arena0[0:64] -> input0[0:64]
func.func @only_a_copy_waits_for_a_remote_reader(
    %x: !t {weir.device = 0, weir.donated = 0},
    %y: !t {weir.device = 1, weir.donated = 1}) -> (!t, !t) {
  %r:2 = weir.repeat 3(%x, %y)
      attributes {weir.devices = array<i64: 0, 1>} : !t, !t {
  ^bb0(%state: !t, %sum: !t):
    %nextSum = stream.partition attributes {weir.device = 1} : !t {
      %pulled = stream.async.transfer %state from 0 to 1 by 1 {weir.device = 1} : !t
      %a = fusion.dispatch loop(%sum, %pulled) attributes {reusable = array<i64: 0, 0>} : (!t, !t) -> !t {
      ^bb0(%i: !t, %j: !t): fusion.yield %i : !t }
      fusion.yield %a : !t
    }
    %nextState = stream.partition attributes {weir.device = 0} : !t {
      %a = fusion.dispatch loop(%state) attributes {reusable = array<i64: 0, 0>} : (!t) -> !t {
      ^bb0(%i: !t): fusion.yield %i : !t }
      fusion.yield %a : !t
    }
    stablehlo.return %nextState, %nextSum : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}

}
