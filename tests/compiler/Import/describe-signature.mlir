// RUN: weir-opt %s --weir-describe-signature | FileCheck %s

!f = tensor<4xf32>
!i = tensor<4xi32>

// CHECK-LABEL: @donor_prefers_a_result_of_its_type_to_one_of_its_size(
// CHECK-SAME:    %arg0: tensor<4xf32> {weir.donated = 1 : i64, weir.name = "x"},
// CHECK-SAME:    %arg1: tensor<4xi32> {weir.name = "arg1"})
// CHECK-SAME:    -> (tensor<4xi32> {weir.name = "result[0]"}, tensor<4xf32> {weir.name = "result1"})
func.func @donor_prefers_a_result_of_its_type_to_one_of_its_size(%x: !f {jax.buffer_donor = true} loc("x"), %n: !i)
    -> (!i {jax.result_info = "[0]"}, !f) {
  return %n, %x : !i, !f
}
