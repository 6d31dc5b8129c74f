// RUN: weir-opt %s --weir-print-plans -o /dev/null | FileCheck %s
// Each nested module is one target's copy of the program.

!t = tensor<16xf32>

// CHECK-LABEL: function targets_agree_on_what_crosses_devices
// CHECK-NEXT:    arena0: 128 bytes
// CHECK:       target 0
// CHECK-NEXT:    dispatch input0[0:64] -> [[SENT:arena0[^ ]*]]
// CHECK-NEXT:  target 1
// CHECK-NEXT:    dispatch input0[0:64] -> [[LOCAL:arena0[^ ]*]]
// CHECK-NEXT:    barrier
// CHECK-NEXT:    dispatch [[LOCAL]] -> [[SENT]]
// CHECK-NEXT:  target 0
// CHECK-NEXT:    transfer [[SENT]] -> output0[0:64]
// CHECK-NEXT:  target 1
// CHECK-NEXT:    transfer [[SENT]] -> output0[0:64]
module attributes {weir.device_count = 2} {
func.func @targets_agree_on_what_crosses_devices(
    %x: !t {weir.device = 0}) -> !t attributes {stream.id = 0} {
  %r = stream.partition attributes {stream.id = 1, weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %sent = stream.async.transfer %a from 0 to 1 by 0 {stream.id = 2, weir.device = 1} : !t
    fusion.yield %sent : !t
  }
  return %r : !t
}
}

module attributes {weir.device_count = 2} {
func.func @targets_agree_on_what_crosses_devices(
    %x: !t {weir.device = 0}) -> !t attributes {stream.id = 0} {
  %r = stream.partition attributes {stream.id = 1, weir.device = 0} : !t {
    %local = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %a = fusion.dispatch loop(%local) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %sent = stream.async.transfer %a from 0 to 1 by 0 {stream.id = 2, weir.device = 1} : !t
    fusion.yield %sent : !t
  }
  return %r : !t
}
}
