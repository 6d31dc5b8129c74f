// RUN: weir-opt %s --weir-print-plans -o /dev/null --split-input-file --verify-diagnostics | FileCheck %s
// Each nested module is one target's copy of the program.

!t = tensor<16xf32>

// CHECK-LABEL: function partitions_match_by_id_in_any_order
// CHECK:       partition 0
// CHECK-NEXT:  target 0
// CHECK-NEXT:    dispatch input0[0:64] -> output0[0:64]
// CHECK-NEXT:  target 1
// CHECK-NEXT:    dispatch input0[0:64] -> output0[0:64]
// CHECK-NEXT:  partition 1
// CHECK-NEXT:  target 0
// CHECK-NEXT:    dispatch input1[0:64] -> output1[0:64]
// CHECK-NEXT:  target 1
// CHECK-NEXT:    dispatch input1[0:64] -> output1[0:64]
module attributes {weir.device_count = 1} {
func.func @partitions_match_by_id_in_any_order(%x: !t {weir.device = 0}, %y: !t {weir.device = 0})
    -> (!t, !t) attributes {stream.id = 0} {
  %a = stream.partition attributes {stream.id = 1, weir.device = 0} : !t {
    %d = fusion.dispatch loop(%x) : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %d : !t
  }
  %b = stream.partition attributes {stream.id = 2, weir.device = 0} : !t {
    %d = fusion.dispatch loop(%y) : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %d : !t
  }
  return %a, %b : !t, !t
}
}
module attributes {weir.device_count = 1} {
func.func @partitions_match_by_id_in_any_order(%x: !t {weir.device = 0}, %y: !t {weir.device = 0})
    -> (!t, !t) attributes {stream.id = 0} {
  %b = stream.partition attributes {stream.id = 2, weir.device = 0} : !t {
    %d = fusion.dispatch loop(%y) : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %d : !t
  }
  %a = stream.partition attributes {stream.id = 1, weir.device = 0} : !t {
    %d = fusion.dispatch loop(%x) : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %d : !t
  }
  return %a, %b : !t, !t
}
}

// -----

module {
func.func @a_lost_op_is_an_error() attributes {stream.id = 0} {
  // expected-error @+1 {{internal error: the passes of target 1 lost the op with id 1}}
  stream.partition attributes {stream.id = 1} { fusion.yield }
  return
}
}
module {
func.func @a_lost_op_is_an_error() attributes {stream.id = 0} { return }
}

// -----

module {
func.func @a_lost_id_is_an_error() attributes {stream.id = 0} {
  stream.partition attributes {stream.id = 1} { fusion.yield }
  return
}
}
module {
func.func @a_lost_id_is_an_error() attributes {stream.id = 0} {
  // expected-error @+1 {{internal error: the passes of target 1 left}}
  stream.partition { fusion.yield }
  return
}
}

// -----

module {
func.func @a_repeated_id_is_an_error() attributes {stream.id = 0} {
  stream.partition attributes {stream.id = 1} { fusion.yield }
  return
}
}
module {
func.func @a_repeated_id_is_an_error() attributes {stream.id = 0} {
  stream.partition attributes {stream.id = 1} { fusion.yield }
  // expected-error @+1 {{internal error: the passes of target 1 moved or copied the op with id 1}}
  stream.partition attributes {stream.id = 1} { fusion.yield }
  return
}
}

// -----

!t = tensor<16xf32>

module {
func.func @a_transfer_in_another_partition_is_an_error(%x: !t) attributes {stream.id = 0} {
  stream.partition attributes {stream.id = 1} { fusion.yield }
  stream.partition attributes {stream.id = 2} {
    %a = stream.async.transfer %x from 0 to 1 by 1 {stream.id = 3} : !t
    fusion.yield
  }
  return
}
}
module {
func.func @a_transfer_in_another_partition_is_an_error(%x: !t) attributes {stream.id = 0} {
  stream.partition attributes {stream.id = 1} {
    // expected-error @+1 {{internal error: the passes of target 1 moved or copied the op with id 3}}
    %a = stream.async.transfer %x from 0 to 1 by 1 {stream.id = 3} : !t
    fusion.yield
  }
  stream.partition attributes {stream.id = 2} { fusion.yield }
  return
}
}
