// RUN: weir-opt %s --weir-form-partitions --weir-verify-partitions \
// RUN:   | FileCheck %s --implicit-check-not=stream.partition

// Each dispatch has its name as an attribute, so that checks can find it.
!t = tensor<4xf32>

// CHECK-LABEL: @independent_work_on_one_device_is_one_partition(
func.func @independent_work_on_one_device_is_one_partition(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %b = fusion.dispatch loop(%x) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  return %a, %b : !t, !t
}

// CHECK-LABEL: @parallel_barriers_share_one_cut(
func.func @parallel_barriers_share_one_cut(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition
  // CHECK: {a,
  // CHECK: {c,
  // CHECK: stream.partition
  // CHECK: {b,
  // CHECK: {d,
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %a1 = weir.barrier %a {weir.device = 0} : !t
  %b = fusion.dispatch loop(%a1) attributes {b, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %c = fusion.dispatch loop(%x) attributes {c, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %c1 = weir.barrier %c {weir.device = 0} : !t
  %d = fusion.dispatch loop(%c1) attributes {d, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  return %b, %d : !t, !t
}

// CHECK-LABEL: @a_transfer_of_a_view_of_a_barrier_runs_at_the_producer(
func.func @a_transfer_of_a_view_of_a_barrier_runs_at_the_producer(%x: !t {weir.device = 0}) -> !t {
  // CHECK: stream.partition {{.*}}weir.device = 0 : i64, weir.devices = array<i64: 1>
  // CHECK: from 0 to 1 by 0
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %a1 = weir.barrier %a {weir.device = 0} : !t
  %a2 = fusion.view %a1 at 0 {weir.device = 0} : !t -> !t
  %a3 = weir.transfer %a2 to 1 {weir.device = 1} : !t
  return %a3 : !t
}

// CHECK-LABEL: @a_transfer_of_a_transfer_runs_at_its_destination(
func.func @a_transfer_of_a_transfer_runs_at_its_destination(%x: !t {weir.device = 0}) -> !t {
  // CHECK: stream.partition
  // CHECK: from 0 to 1 by 0
  // CHECK: stream.partition
  // CHECK: from 1 to 2 by 2
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %a1 = weir.transfer %a to 1 {weir.device = 1} : !t
  %a2 = weir.transfer %a1 to 2 {weir.device = 2} : !t
  return %a2 : !t
}

// CHECK-LABEL: @what_another_device_waits_for_goes_alone_and_first(
func.func @what_another_device_waits_for_goes_alone_and_first(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition
  // CHECK: {sent,
  // CHECK: stream.partition
  // CHECK: {local,
  // CHECK: stream.partition
  // CHECK: {far,
  %local = fusion.dispatch loop(%x) attributes {local, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %sent = fusion.dispatch loop(%x) attributes {sent, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %sent1 = weir.transfer %sent to 1 {weir.device = 1} : !t
  %far = fusion.dispatch loop(%sent1) attributes {far, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  return %local, %far : !t, !t
}

// CHECK-LABEL: @work_that_could_run_goes_before_work_that_waits(
func.func @work_that_could_run_goes_before_work_that_waits(%x: !t {weir.device = 0}, %y: !t {weir.device = 1}) -> (!t, !t) {
  // CHECK: stream.partition
  // CHECK: {ready,
  // CHECK: stream.partition
  // CHECK: {far,
  // CHECK: stream.partition
  // CHECK: {waits,
  %far = fusion.dispatch loop(%y) attributes {far, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %far0 = weir.transfer %far to 0 {weir.device = 0} : !t
  %waits = fusion.dispatch loop(%far0) attributes {waits, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %ready = fusion.dispatch loop(%x) attributes {ready, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  return %waits, %ready : !t, !t
}

// The two consumers move the same bytes, but the product has more arithmetic.
!m = tensor<512x512xf32>
// CHECK-LABEL: @the_longest_critical_path_goes_first(
func.func @the_longest_critical_path_goes_first(%x: !m {weir.device = 0}) -> (!m, !m) {
  // CHECK: stream.partition
  // CHECK-NEXT: {for_product,
  // CHECK: stream.partition
  // CHECK-NEXT: {for_sum,
  // CHECK-COUNT-2: stream.partition
  %a = fusion.dispatch loop(%x) attributes {for_sum, weir.device = 0} : (!m) -> !m { ^bb0(%i: !m): fusion.yield %i : !m }
  %b = fusion.dispatch loop(%x) attributes {for_product, weir.device = 0} : (!m) -> !m { ^bb0(%i: !m): fusion.yield %i : !m }
  %a1 = weir.transfer %a to 1 {weir.device = 1} : !m
  %b2 = weir.transfer %b to 2 {weir.device = 2} : !m
  %sum = fusion.dispatch loop(%a1) attributes {weir.device = 1} : (!m) -> !m {
  ^bb0(%i: !m):
    %r = stablehlo.add %i, %i : !m
    fusion.yield %r : !m
  }
  %product = fusion.dispatch contraction(%b2) attributes {weir.device = 2} : (!m) -> !m {
  ^bb0(%i: !m):
    %r = stablehlo.dot_general %i, %i, contracting_dims = [1] x [0] : (!m, !m) -> !m
    fusion.yield %r : !m
  }
  return %sum, %product : !m, !m
}

// CHECK-LABEL: @an_incoming_transfer_joins_a_user_that_the_others_may_wait_for(
func.func @an_incoming_transfer_joins_a_user_that_the_others_may_wait_for(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition
  // CHECK-NEXT: from 0 to 1 by 1
  // CHECK-NEXT: {sent,
  // CHECK: stream.partition
  // CHECK-NEXT: {local,
  %x1 = weir.transfer %x to 1 {weir.device = 1} : !t
  %local = fusion.dispatch loop(%x1) attributes {local, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %sent = fusion.dispatch loop(%x1) attributes {sent, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %sent0 = weir.transfer %sent to 0 {weir.device = 0} : !t
  return %local, %sent0 : !t, !t
}

// CHECK-LABEL: @an_incoming_transfer_goes_alone_if_its_users_must_not_wait(
func.func @an_incoming_transfer_goes_alone_if_its_users_must_not_wait(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition
  // CHECK-NEXT: from 0 to 1 by 1
  // CHECK-NEXT: fusion.yield
  // CHECK-COUNT-2: stream.partition
  %x1 = weir.transfer %x to 1 {weir.device = 1} : !t
  %a = fusion.dispatch loop(%x1) attributes {a, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %b = fusion.dispatch loop(%x1) attributes {b, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %a0 = weir.transfer %a to 0 {weir.device = 0} : !t
  %b0 = weir.transfer %b to 0 {weir.device = 0} : !t
  return %a0, %b0 : !t, !t
}

// CHECK-LABEL: @readers_go_before_an_update_in_place(
func.func @readers_go_before_an_update_in_place(%x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK: stream.partition
  // CHECK: {reader,
  // CHECK: , update,
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %update = fusion.dispatch loop(%a) attributes {update, tied = array<i64: 0>, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %reader = fusion.dispatch loop(%a) attributes {reader, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  return %update, %reader : !t, !t
}

// CHECK-LABEL: @a_donated_input_is_fetched_before_its_result_is_made(
func.func @a_donated_input_is_fetched_before_its_result_is_made(%x: !t {weir.device = 0, weir.donated = 0}) -> (!t, !t) {
  // CHECK: stream.partition
  // CHECK-NEXT: from 0 to 1 by 1
  // CHECK: stream.partition
  // CHECK-NEXT: {heir,
  %heir = fusion.dispatch loop(%x) attributes {heir, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %x1 = weir.transfer %x to 1 {weir.device = 1} : !t
  return %heir, %x1 : !t, !t
}

// CHECK-LABEL: @all_that_can_be_is_submitted_before_a_branch(
func.func @all_that_can_be_is_submitted_before_a_branch(%index: tensor<i32> {weir.device = 0}, %x: !t {weir.device = 0}) -> (!t, !t) {
  // CHECK-COUNT-2: stream.partition
  // CHECK: stablehlo.case
  // CHECK-NEXT: stream.partition
  // CHECK-NEXT: {inner,
  %r = "stablehlo.case"(%index) ({
    %inner = fusion.dispatch loop(%x) attributes {inner, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
    stablehlo.return %inner : !t
  }) {weir.devices = array<i64: 0>} : (tensor<i32>) -> !t
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %a1 = weir.transfer %a to 1 {weir.device = 1} : !t
  %b = fusion.dispatch loop(%a1) attributes {b, weir.device = 1} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  return %r, %b : !t, !t
}

// CHECK-LABEL: @a_captured_value_is_made_before_its_loop_and_fetched_in_it(
func.func @a_captured_value_is_made_before_its_loop_and_fetched_in_it(%x: !t {weir.device = 0}, %y: !t {weir.device = 1}) -> !t {
  // CHECK: stream.partition
  // CHECK: weir.repeat
  // CHECK: stream.partition
  // CHECK-NEXT: from 0 to 1 by 1
  %a = fusion.dispatch loop(%x) attributes {a, weir.device = 0} : (!t) -> !t { ^bb0(%i: !t): fusion.yield %i : !t }
  %r = weir.repeat 2(%y) attributes {weir.devices = array<i64: 1>} : !t {
  ^bb0(%carried: !t):
    %a1 = weir.transfer %a to 1 {weir.device = 1} : !t
    %b = fusion.dispatch loop(%carried, %a1) attributes {b, weir.device = 1} : (!t, !t) -> !t { ^bb0(%i: !t, %j: !t): fusion.yield %i : !t }
    stablehlo.return %b : !t
  }
  return %r : !t
}

// CHECK-LABEL: @an_empty_tensor_is_not_sent(
func.func @an_empty_tensor_is_not_sent(%x: tensor<0xf32> {weir.device = 0}) -> tensor<0xf32> {
  // CHECK-NEXT: fusion.empty {weir.device = 1 : i64}
  %y = weir.transfer %x to 1 {weir.device = 1} : tensor<0xf32>
  return %y : tensor<0xf32>
}
