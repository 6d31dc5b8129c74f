// RUN: weir-opt %s --weir-form-partitions --weir-verify-partitions \
// RUN:   | FileCheck %s --implicit-check-not=stream.partition

// Each dispatch and collective has its name as an attribute.
!t = tensor<2048x2048xf32>
!s = tensor<4xf32>

// CHECK-LABEL: @a_sum_with_nothing_beside_it_stays_a_step(
func.func @a_sum_with_nothing_beside_it_stays_a_step(%x: !t {weir.device = 0}) -> (!t) {
  // CHECK: stream.partition attributes
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %sum = spmd.collective all_reduce add %a by 2 of [0, 1] {sum, pieces = 2, reason = "", weir.device = 0} : !t -> !t
  %b = fusion.dispatch loop(%sum) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  return %b : !t
}

// CHECK-LABEL: @a_small_sum_stays_a_step(
func.func @a_small_sum_stays_a_step(%x: !t {weir.device = 0}, %small: !s {weir.device = 0}) -> (!t, !s) {
  // CHECK: stream.partition attributes
  %sum = spmd.collective all_reduce add %small by 2 of [0, 1] {sum, pieces = 2, reason = "", weir.device = 0} : !s -> !s
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %b = fusion.dispatch loop(%sum) attributes {b, weir.device = 0} : (!s) -> !s { ^bb0(%i0: !s): %r = stablehlo.add %i0, %i0 : !s fusion.yield %r : !s }
  return %a, %b : !t, !s
}

// CHECK-LABEL: @a_sum_ends_before_its_first_reader(
func.func @a_sum_ends_before_its_first_reader(%x: !t {weir.device = 0}) -> (!t) {
  // CHECK: stream.partition attributes
  // CHECK: {a,
  // CHECK: %[[SUM:.+]] = stream.partition on_transfer_queue
  // CHECK: stream.partition attributes
  // CHECK: {b,
  // CHECK: stream.partition ends(%[[SUM]]
  // CHECK: {c,
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %sum = spmd.collective all_reduce add %a by 2 of [0, 1] {sum, pieces = 2, reason = "", weir.device = 0} : !t -> !t
  %b = fusion.dispatch loop(%x) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %c = fusion.dispatch loop(%sum, %b) attributes {c, weir.device = 0} : (!t, !t) -> !t { ^bb0(%i0: !t, %i1: !t): %r = stablehlo.add %i0, %i1 : !t fusion.yield %r : !t }
  return %c : !t
}

// CHECK-LABEL: @a_reader_that_nothing_needs_is_postponed(
func.func @a_reader_that_nothing_needs_is_postponed(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition attributes
  // CHECK: {a,
  // CHECK: stream.partition on_transfer_queue
  // CHECK: stream.partition attributes
  // CHECK: {c,
  // CHECK: {d,
  // CHECK: stream.partition ends(
  // CHECK: {b,
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %sum = spmd.collective all_reduce add %a by 2 of [0, 1] {sum, pieces = 2, reason = "", weir.device = 0} : !t -> !t
  %b = fusion.dispatch loop(%sum) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %c = fusion.dispatch loop(%x) attributes {c, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %d = fusion.dispatch loop(%c) attributes {d, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  return %b, %d : !t, !t
}

// CHECK-LABEL: @later_work_fills_a_wait(
func.func @later_work_fills_a_wait(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition attributes
  // CHECK: {a,
  // CHECK: stream.partition on_transfer_queue
  // CHECK: stream.partition attributes
  // CHECK: {d,
  // CHECK: stream.partition ends(
  // CHECK: {b,
  // CHECK: {c,
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %sum = spmd.collective all_reduce add %a by 2 of [0, 1] {sum, pieces = 2, reason = "", weir.device = 0} : !t -> !t
  %b = fusion.dispatch loop(%sum) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %c = fusion.dispatch loop(%b) attributes {c, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %d = fusion.dispatch loop(%x) attributes {d, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  return %c, %d : !t, !t
}

// CHECK-LABEL: @a_sum_starts_early_with_its_feeder(
func.func @a_sum_starts_early_with_its_feeder(%x: !t {weir.device = 0}) -> (!t) {
  // CHECK: stream.partition attributes
  // CHECK: {b,
  // CHECK: stream.partition on_transfer_queue
  // CHECK: stream.partition attributes
  // CHECK: {a,
  // CHECK: stream.partition ends(
  // CHECK: {c,
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %b = fusion.dispatch loop(%x) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %sum = spmd.collective all_reduce add %b by 2 of [0, 1] {sum, pieces = 2, reason = "", weir.device = 0} : !t -> !t
  %c = fusion.dispatch loop(%sum, %a) attributes {c, weir.device = 0} : (!t, !t) -> !t { ^bb0(%i0: !t, %i1: !t): %r = stablehlo.add %i0, %i1 : !t fusion.yield %r : !t }
  return %c : !t
}

// A device runs one collective at a time.
// CHECK-LABEL: @a_small_sum_waits_behind_a_large_one(
func.func @a_small_sum_waits_behind_a_large_one(%x: !t {weir.device = 0}, %small: !s {weir.device = 0}) -> (!t, !s) {
  // CHECK: stream.partition attributes
  // CHECK: {a,
  // CHECK: stream.partition on_transfer_queue
  // CHECK: stream.partition attributes
  // CHECK: {b,
  // CHECK: stream.partition ends(
  // CHECK: tiny,
  // CHECK: {c,
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %sum = spmd.collective all_reduce add %a by 2 of [0, 1] {sum, pieces = 2, reason = "", weir.device = 0} : !t -> !t
  %tiny = spmd.collective all_reduce add %small by 2 of [0, 1] {tiny, pieces = 2, reason = "", weir.device = 0} : !s -> !s
  %b = fusion.dispatch loop(%x) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
  %c = fusion.dispatch loop(%sum, %b) attributes {c, weir.device = 0} : (!t, !t) -> !t { ^bb0(%i0: !t, %i1: !t): %r = stablehlo.add %i0, %i1 : !t fusion.yield %r : !t }
  return %c, %tiny : !t, !s
}

// CHECK-LABEL: @a_sum_in_a_loop_ends_in_the_same_iteration(
func.func @a_sum_in_a_loop_ends_in_the_same_iteration(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition attributes
  // CHECK: {a,
  // CHECK: stream.partition on_transfer_queue
  // CHECK: stream.partition attributes
  // CHECK: {b,
  // CHECK: stream.partition ends(
  // CHECK-NEXT: fusion.yield
  %y, %z = weir.repeat 2(%x, %x) attributes {weir.devices = array<i64: 0, 0>} : !t, !t {
  ^bb0(%p: !t, %q: !t):
    %a = fusion.dispatch loop(%p) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
    %sum = spmd.collective all_reduce add %a by 2 of [0, 1] {sum, pieces = 2, reason = "", weir.device = 0} : !t -> !t
    %b = fusion.dispatch loop(%q) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i0: !t): %r = stablehlo.add %i0, %i0 : !t fusion.yield %r : !t }
    stablehlo.return %sum, %b : !t, !t
  }
  return %y, %z : !t, !t
}
