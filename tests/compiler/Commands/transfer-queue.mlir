// RUN: weir-opt %s --weir-print-plans -o /dev/null | FileCheck %s
// The Transfer queue holds its bytes from its start to its end, and no longer.

!t = tensor<16xf32>
module attributes {weir.device_count = 2} {

// CHECK-LABEL: function a_source_is_free_again_at_its_end
// CHECK:         dispatch input0[0:64] -> arena0[0:64]
// CHECK-NEXT:  partition 1 on device 0, transfer queue, waits 0
// CHECK-NEXT:    transfer arena0[0:64] ->
// CHECK-NEXT:  partition 2 on device 0{{$}}
// CHECK-NEXT:    dispatch input0[0:64] -> arena0[64:128]
// CHECK:       partition 3 on device 0, waits 2, extra waits 1
// CHECK-NEXT:    dispatch arena0[64:128] -> arena0[0:64]
func.func @a_source_is_free_again_at_its_end(
    %x: !t {weir.device = 0}) -> (!t, !t) {
  %source = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  %sent = stream.partition on_transfer_queue attributes {weir.device = 0} : !t {
    %a = stream.async.transfer %source from 0 to 1 by 0 {weir.device = 1} : !t
    fusion.yield %a : !t
  }
  %beside = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  %y = stream.partition ends(%sent : !t) attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%beside) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %b = fusion.dispatch loop(%a) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %b : !t
  }
  return %sent, %y : !t, !t
}

// The fetch needs nothing of partition 0, but takes over its bytes.
// CHECK-LABEL: function a_fetch_starts_when_its_device_reaches_it
// CHECK:         dispatch input1[0:64] -> arena1[0:64]
// CHECK:       partition 1 on device 1, transfer queue, extra waits 0
// CHECK-NEXT:    transfer input0[0:64] -> arena1[0:64]
func.func @a_fetch_starts_when_its_device_reaches_it(
    %x: !t {weir.device = 0}, %y: !t {weir.device = 1}) -> (!t, !t) {
  %first = stream.partition attributes {weir.device = 1} : !t {
    %a = fusion.dispatch loop(%y) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    %b = fusion.dispatch loop(%a) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %b : !t
  }
  %fetched = stream.partition on_transfer_queue attributes {weir.device = 1} : !t {
    %a = stream.async.transfer %x from 0 to 1 by 1 {weir.device = 1} : !t
    fusion.yield %a : !t
  }
  %second = stream.partition ends(%fetched : !t) attributes {weir.device = 1} : !t {
    %a = fusion.dispatch loop(%fetched) : (!t) -> !t {
    ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return %first, %second : !t, !t
}

}
