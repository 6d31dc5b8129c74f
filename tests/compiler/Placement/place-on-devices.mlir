// RUN: weir-opt %s --weir-place-on-devices --split-input-file --verify-diagnostics | FileCheck %s

!t = tensor<4xf32>

// CHECK: module attributes {weir.device_count = 3 : i64}

// CHECK-LABEL: @ops_and_results_follow_their_operands(
// CHECK-SAME:    {weir.device = 0 : i64}) -> (tensor<4xf32> {weir.device = 2 : i64})
func.func @ops_and_results_follow_their_operands(%x: !t) -> !t {
  // CHECK: sine {{.*}}device = 0
  %a = stablehlo.sine %x : !t
  %b = weir.transfer %a to 2 : !t
  // CHECK: cosine {{.*}}device = 2
  %c = stablehlo.cosine %b : !t
  return %c : !t
}

// CHECK-LABEL: @each_device_makes_what_depends_only_on_weights(
func.func @each_device_makes_what_depends_only_on_weights(%x: !t) -> (!t, !t) {
  // CHECK: %[[W0:.*]] = weir.weight {{.*}}device = 0
  // CHECK: %[[W1:.*]] = weir.weight {{.*}}device = 1
  %w = weir.weight "w" : !t
  // CHECK: %[[S0:.*]] = stablehlo.sine %[[W0]]
  // CHECK: %[[S1:.*]] = stablehlo.sine %[[W1]]
  %s = stablehlo.sine %w : !t
  // CHECK: add %arg0, %[[S0]]
  %a = stablehlo.add %x, %s : !t
  // CHECK-NOT: transfer
  // CHECK: return {{.*}}, %[[S1]]
  %far = weir.transfer %s to 2 : !t
  %near = weir.transfer %far to 1 : !t
  return %a, %near : !t, !t
}

// CHECK-LABEL: @needless_transfers_vanish_and_equal_ones_merge(
func.func @needless_transfers_vanish_and_equal_ones_merge(%x: !t) -> (!t, !t) {
  // CHECK-NEXT: %[[SENT:.*]] = weir.transfer %arg0 to 1
  // CHECK-NEXT: return %[[SENT]], %[[SENT]]
  %same = weir.transfer %x to 0 : !t
  %a = weir.transfer %same to 1 : !t
  %b = weir.transfer %x to 1 : !t
  return %a, %b : !t, !t
}

// CHECK-LABEL: @transfers_in_different_branches_stay_apart(
func.func @transfers_in_different_branches_stay_apart(%i: tensor<i32>, %x: !t) -> !t {
  // CHECK-COUNT-2: weir.transfer %arg1 to 1
  // CHECK: weir.devices = array<i64: 1>
  %r = "stablehlo.case"(%i) ({
    %a = weir.transfer %x to 1 : !t
    stablehlo.return %a : !t
  }, {
    %b = weir.transfer %x to 1 : !t
    stablehlo.return %b : !t
  }) : (tensor<i32>) -> !t
  return %r : !t
}

// CHECK-LABEL: @a_donated_input_lives_where_it_is_always_sent(
// CHECK-SAME:    {weir.device = 1 : i64, weir.donated = 0 : i64}
func.func @a_donated_input_lives_where_it_is_always_sent(%x: !t {weir.donated = 0}) -> !t {
  // CHECK-NEXT: sine %arg0
  %a = weir.transfer %x to 1 : !t
  %b = stablehlo.sine %a : !t
  return %b : !t
}

// CHECK-LABEL: @donors_are_paired_with_results_on_their_device(
// CHECK-SAME:    {weir.device = 0 : i64, weir.donated = 1 : i64}
// CHECK-SAME:    {weir.device = 1 : i64, weir.donated = 0 : i64}
func.func @donors_are_paired_with_results_on_their_device(
    %x: !t {weir.donated = 0}, %y: !t {weir.donated = 1}) -> (!t, !t) {
  %a = weir.transfer %y to 1 : !t
  return %a, %x : !t, !t
}

// CHECK-LABEL: @a_constant_start_takes_the_device_of_what_is_yielded(
func.func @a_constant_start_takes_the_device_of_what_is_yielded(%x: !t) -> !t {
  // CHECK: constant {{.*}}device = 1
  %zero = stablehlo.constant dense<0.0> : !t
  %far = weir.transfer %x to 1 : !t
  // CHECK: weir.repeat {{.*}}weir.devices = array<i64: 1>
  %r = weir.repeat 3(%zero) : !t {
  ^bb0(%sum: !t):
    // CHECK: sine {{.*}}device = 1
    %s = stablehlo.sine %sum : !t
    %next = stablehlo.add %s, %far : !t
    stablehlo.return %next : !t
  }
  return %r : !t
}

// CHECK-LABEL: @each_device_keeps_its_own_counter(
func.func @each_device_keeps_its_own_counter(%x: !t) -> !t {
  %one = stablehlo.constant dense<1.0> : !t
  // CHECK: weir.repeat {{.*}}weir.devices = array<i64: 0, 1, 0>
  %r:2 = weir.repeat 3(%one, %x) : !t, !t {
  ^bb0(%i: !t, %y: !t):
    %a = stablehlo.multiply %y, %i : !t
    // CHECK-COUNT-2: weir.transfer
    // CHECK-NOT: weir.transfer
    %b = weir.transfer %a to 1 : !t
    %c = stablehlo.multiply %b, %i : !t
    %d = weir.transfer %c to 0 : !t
    %next = stablehlo.add %i, %one : !t
    stablehlo.return %next, %d : !t, !t
  }
  return %r#1 : !t
}

// -----

func.func @operands_on_two_devices(%x: tensor<f32>) -> tensor<f32> {
  %far = weir.transfer %x to 1 : tensor<f32>
  // expected-error @+2 {{stablehlo.add has operands on device 0 and on device 1}}
  // expected-note @+1 {{weir.transfer}}
  %sum = stablehlo.add %x, %far : tensor<f32>
  return %sum : tensor<f32>
}

// -----

func.func @a_carried_value_changes_device(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+2 {{enters this loop on device 0, but the body yields it on device 1}}
  // expected-note @+1 {{weir.transfer}}
  %r = weir.repeat 2(%x) : tensor<f32> {
  ^bb0(%y: tensor<f32>):
    %far = weir.transfer %y to 1 : tensor<f32>
    stablehlo.return %far : tensor<f32>
  }
  return %r : tensor<f32>
}

// -----

func.func @branches_disagree(%i: tensor<i32>) -> tensor<i32> {
  // expected-error @+2 {{one branch gives a result on device 0, but another gives it on device 1}}
  // expected-note @+1 {{weir.transfer}}
  %r = "stablehlo.case"(%i) ({
    stablehlo.return %i : tensor<i32>
  }, {
    %far = weir.transfer %i to 1 : tensor<i32>
    stablehlo.return %far : tensor<i32>
  }) : (tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}

// -----

func.func @too_many_devices(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{names device 5000, but devices are numbered from 0 to 1023}}
  %far = weir.transfer %x to 5000 : tensor<f32>
  return %far : tensor<f32>
}
