// RUN: weir-opt %s --weir-bucket-collectives \
// RUN:   | FileCheck %s --implicit-check-not=spmd.collective

!s = tensor<3xf32>
!t = tensor<4x4xf32>

// The aligned member goes first, and the elementwise user moves behind.
// CHECK-LABEL: @two_sums_become_one(
// CHECK-SAME:    %[[X:[^:]+]]: tensor<3xf32>
func.func @two_sums_become_one(%x: !s, %y: !t) -> (!s, !t) {
  // CHECK: %[[ALL:.+]] = stablehlo.concatenate %{{.+}}, %[[X]]
  // CHECK: %[[SUM:.+]] = spmd.collective all_reduce add %[[ALL]] {{.*}}"bucket of 2, first a"
  // CHECK: stablehlo.slice %[[SUM]] [0:16]
  // CHECK: %[[A:.+]] = stablehlo.slice %[[SUM]] [16:19]
  // CHECK: stablehlo.negate %[[A]]
  %a = spmd.collective all_reduce add %x by 2 of [0, 1] {pieces = 1, reason = "a"} : !s -> !s
  %n = stablehlo.negate %a : !s
  %b = spmd.collective all_reduce add %y by 2 of [0, 1] {pieces = 1, reason = "b"} : !t -> !t
  return %n, %b : !s, !t
}

// CHECK-LABEL: @a_sum_that_needs_another_stays_apart(
func.func @a_sum_that_needs_another_stays_apart(%x: !s) -> !s {
  // CHECK-COUNT-2: spmd.collective
  %a = spmd.collective all_reduce add %x by 2 of [0, 1] {pieces = 1, reason = ""} : !s -> !s
  %n = stablehlo.negate %a : !s
  %b = spmd.collective all_reduce add %n by 2 of [0, 1] {pieces = 1, reason = ""} : !s -> !s
  return %b : !s
}

// CHECK-LABEL: @a_product_does_not_wait_for_a_later_sum(
func.func @a_product_does_not_wait_for_a_later_sum(%x: !t, %y: !t) -> (!t, !t) {
  // CHECK: spmd.collective
  // CHECK: stablehlo.dot_general
  // CHECK: spmd.collective
  %a = spmd.collective all_reduce add %x by 2 of [0, 1] {pieces = 1, reason = ""} : !t -> !t
  %p = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (!t, !t) -> !t
  %b = spmd.collective all_reduce add %y by 2 of [0, 1] {pieces = 1, reason = ""} : !t -> !t
  return %p, %b : !t, !t
}

!large = tensor<1024x1024xf32>
// CHECK-LABEL: @a_large_sum_is_not_copied(
func.func @a_large_sum_is_not_copied(%x: !large, %y: !t) -> (!large, !t) {
  // CHECK-COUNT-2: spmd.collective
  %a = spmd.collective all_reduce add %x by 2 of [0, 1] {pieces = 2, reason = ""} : !large -> !large
  %b = spmd.collective all_reduce add %y by 2 of [0, 1] {pieces = 1, reason = ""} : !t -> !t
  return %a, %b : !large, !t
}

// CHECK-LABEL: @scatters_keep_a_row_for_each_member(
func.func @scatters_keep_a_row_for_each_member(%x: tensor<2x3xf32>, %y: tensor<2x4x4xf32>) -> (!s, !t) {
  // CHECK: spmd.collective reduce_scatter {{.*}} tensor<2x19xf32> -> tensor<19xf32>
  %a = spmd.collective reduce_scatter add %x by 2 of [0, 1] {pieces = 2, reason = ""} : tensor<2x3xf32> -> !s
  %b = spmd.collective reduce_scatter add %y by 2 of [0, 1] {pieces = 2, reason = ""} : tensor<2x4x4xf32> -> !t
  return %a, %b : !s, !t
}
