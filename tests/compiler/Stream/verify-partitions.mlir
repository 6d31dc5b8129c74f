// RUN: weir-opt %s --weir-verify-partitions --split-input-file --verify-diagnostics

!t = tensor<4xf32>
func.func @a_dispatch_outside_partitions(%x: !t {weir.device = 0}) {
  // expected-error @+1 {{P1: fusion.dispatch is in no partition}}
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_dispatch_for_another_device(%x: !t {weir.device = 0}) {
  %p = stream.partition attributes {weir.device = 1, weir.devices = array<i64: 0>} : !t {
    // expected-error @+1 {{P1: a dispatch for device 0 is in a partition of device 1}}
    %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_missing_transfer(%x: !t {weir.device = 0}) {
  %p = stream.partition attributes {weir.device = 1, weir.devices = array<i64: 1>} : !t {
    // expected-error @+1 {{P1: a dispatch on device 1 reads device 0}}
    %a = fusion.dispatch loop(%x) attributes {a, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_barrier_that_ends_nothing(%x: !t {weir.device = 0}) {
  %p = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 0>} : !t {
    %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    %a1 = stream.async.barrier %a {weir.device = 0} : !t
    // expected-error @+1 {{P2}}
    %b = fusion.dispatch loop(%a1) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %b : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_computed_value_fetched_by_its_destination(%x: !t {weir.device = 0}) {
  %p = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 0>} : !t {
    %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  %q = stream.partition attributes {weir.device = 1, weir.devices = array<i64: 1>} : !t {
    // expected-error @+1 {{P3: a computed value is sent outside its producer's partition}}
    %a1 = stream.async.transfer %p from 0 to 1 by 1 {weir.device = 1} : !t
    fusion.yield %a1 : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @an_input_sent_by_its_source(%x: !t {weir.device = 0}) {
  %p = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 1>} : !t {
    // expected-error @+1 {{P4}}
    %x1 = stream.async.transfer %x from 0 to 1 by 0 {weir.device = 1} : !t
    fusion.yield %x1 : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @local_work_waits_for_another_device(%x: !t {weir.device = 0}, %y: !t {weir.device = 1}) {
  %p = stream.partition attributes {weir.device = 1, weir.devices = array<i64: 0>} : !t {
    // expected-note @+1 {{the dispatch is here}}
    %far = fusion.dispatch loop(%y) attributes {far, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    %far0 = stream.async.transfer %far from 1 to 0 by 1 {weir.device = 0} : !t
    fusion.yield %far0 : !t
  }
  %q:2 = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 0, 0>} : !t, !t {
    %a = fusion.dispatch loop(%p) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    // expected-error @+1 {{P5: work waits for a dispatch that it does not depend on}}
    %local = fusion.dispatch loop(%x) attributes {local, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a, %local : !t, !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_sent_value_shares_its_partition(%x: !t {weir.device = 0}) {
  %p:2 = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 0, 1>} : !t, !t {
    // expected-note @+1 {{the dispatch is here}}
    %local = fusion.dispatch loop(%x) attributes {local, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    // expected-error @+1 {{P5: work whose result another device needs}}
    %sent = fusion.dispatch loop(%x) attributes {sent, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    %sent1 = stream.async.transfer %sent from 0 to 1 by 0 {weir.device = 1} : !t
    fusion.yield %local, %sent1 : !t, !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_sent_value_waits_through_an_earlier_partition(%x: !t {weir.device = 0}) {
  %p:2 = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 0, 0>} : !t, !t {
    // expected-note @+1 {{the dispatch is here}}
    %local = fusion.dispatch loop(%x) attributes {local, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    %a1 = stream.async.barrier %a {weir.device = 0} : !t
    fusion.yield %local, %a1 : !t, !t
  }
  %a2 = fusion.view %p#1 at 0 {weir.device = 0} : !t -> !t
  %q = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 1>} : !t {
    // expected-error @+1 {{P5: work whose result another device needs}}
    %sent = fusion.dispatch loop(%a2) attributes {sent, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    %sent1 = stream.async.transfer %sent from 0 to 1 by 0 {weir.device = 1} : !t
    fusion.yield %sent1 : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_needless_cut(%x: !t {weir.device = 0}) {
  // expected-note @+1 {{the other is here}}
  %p = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 0>} : !t {
    %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  // expected-error @+1 {{P6: this partition could be merged with another}}
  %q = stream.partition attributes {weir.device = 0, weir.devices = array<i64: 0>} : !t {
    %b = fusion.dispatch loop(%p) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %b : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_needless_cut_after_a_transfer_in_a_loop(%x: !t {weir.device = 0}) {
  weir.repeat 2() {
    // expected-note @+1 {{the other is here}}
    %p = stream.partition attributes {weir.device = 1, weir.devices = array<i64: 1>} : !t {
      %x1 = stream.async.transfer %x from 0 to 1 by 1 {weir.device = 1} : !t
      fusion.yield %x1 : !t
    }
    // expected-error @+1 {{P6}}
    %q = stream.partition attributes {weir.device = 1, weir.devices = array<i64: 1>} : !t {
      %a = fusion.dispatch loop(%p) attributes {a, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
      fusion.yield %a : !t
    }
    stablehlo.return
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_dispatch_on_the_transfer_queue(%x: !t {weir.device = 0}) {
  // expected-error @+1 {{P1: a dispatch is on the Transfer queue}}
  %p = stream.partition on_transfer_queue attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_transfer_that_starts_late(%x: !t {weir.device = 0}) {
  %p = stream.partition attributes {weir.device = 0} : !t {
    %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  %q = stream.partition attributes {weir.device = 0} : !t {
    %b = fusion.dispatch loop(%x) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %b : !t
  }
  %r = stream.partition on_transfer_queue attributes {weir.device = 0, weir.devices = array<i64: 1>} : !t {
    // expected-error @+1 {{P3: a dispatch comes between a value and the start of its transfer}}
    %sent = stream.async.transfer %p from 0 to 1 by 0 {weir.device = 1} : !t
    fusion.yield %sent : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @an_end_without_a_start(%x: !t {weir.device = 0}) {
  %p = stream.partition attributes {weir.device = 1} : !t {
    %x1 = stream.async.transfer %x from 0 to 1 by 1 {weir.device = 1} : !t
    fusion.yield %x1 : !t
  }
  // expected-error @+1 {{P7: an end has no start on the Transfer queue of device 1}}
  stream.partition ends(%p : !t) attributes {weir.device = 1} {
    fusion.yield
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_result_that_is_used_before_its_end(%x: !t {weir.device = 0}) {
  %p = stream.partition on_transfer_queue attributes {weir.device = 1} : !t {
    %x1 = stream.async.transfer %x from 0 to 1 by 1 {weir.device = 1} : !t
    fusion.yield %x1 : !t
  }
  %q = stream.partition attributes {weir.device = 1} : !t {
    // expected-error @+1 {{P8: a result of the Transfer queue is used before its end}}
    %a = fusion.dispatch loop(%p) attributes {a, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    fusion.yield %a : !t
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_start_without_an_end_in_a_loop(%x: !t {weir.device = 0}) {
  weir.repeat 2() {
    // expected-error @+1 {{P8: a partition of the Transfer queue has no end before its block ends}}
    %p = stream.partition on_transfer_queue attributes {weir.device = 1} : !t {
      %x1 = stream.async.transfer %x from 0 to 1 by 1 {weir.device = 1} : !t
      fusion.yield %x1 : !t
    }
    stablehlo.return
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @a_start_without_an_end_before_a_loop(%x: !t {weir.device = 0}) {
  // expected-error @+1 {{P8: a partition of the Transfer queue has no end before a loop or a branch}}
  %p = stream.partition on_transfer_queue attributes {weir.device = 1} : !t {
    %x1 = stream.async.transfer %x from 0 to 1 by 1 {weir.device = 1} : !t
    fusion.yield %x1 : !t
  }
  weir.repeat 2() {
    stablehlo.return
  }
  return
}

// -----

!t = tensor<4xf32>
func.func @collectives_on_both_queues_at_once(%x: !t {weir.device = 0}) {
  %p = stream.partition on_transfer_queue attributes {weir.device = 0} : !t {
    %a = spmd.collective all_reduce add %x by 2 of [0, 1] {pieces = 1, reason = "", weir.device = 0} : !t -> !t
    fusion.yield %a : !t
  }
  %q = stream.partition attributes {weir.device = 0} : !t {
    // expected-error @+1 {{P8: a collective of the Compute queue comes before the end of one on the Transfer queue}}
    %b = spmd.collective all_reduce maximum %x by 2 of [0, 1] {pieces = 1, reason = "", weir.device = 0} : !t -> !t
    fusion.yield %b : !t
  }
  return
}
