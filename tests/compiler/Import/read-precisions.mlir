// RUN: weir-compile %s --emit import | FileCheck %s --check-prefixes=CHECK,PLAIN
// RUN: weir-compile %s --emit import --tf32 | FileCheck %s --check-prefixes=CHECK,FLAG

!m = tensor<8x8xf32>
#highest = #stablehlo<precision HIGHEST>
func.func @main(%x: !m, %precision: !m, %n: tensor<8x8xi32>) -> (!m, !m, !m, !m, !m, !m, tensor<8x8xi32>, !m, !m) {
  // PLAIN: dot_general {{.*}} [0] : (
  // FLAG: dot_general {{.*}} {weir.rounds_to = tf32}
  %0 = stablehlo.dot %x, %precision : (!m, !m) -> !m
  // CHECK-NEXT: dot_general {{.*}} [0] : (
  %1 = stablehlo.dot %x, %x,precision=[DEFAULT,HIGHEST] : (!m, !m) -> !m
  // CHECK-NEXT: dot_general {{.*}} [0] : (
  %2 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0],
      precision = [HIGHEST, HIGHEST] {other = 1 : i32} : (!m, !m) -> !m
  // CHECK-NEXT: dot_general {{.*}} {weir.rounds_to = bf16}
  %3 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT],
      algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32,
      lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1,
      allow_imprecise_accumulation = false> {} : (!m, !m) -> !m
  // CHECK-NEXT: dot_general {{.*}} {weir.rounds_to = tf32}
  %4 = "stablehlo.dot_general"(%x, %x) <{
      dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>,
      algorithm = #stablehlo.dot_algorithm<lhs_precision_type = tf32, rhs_precision_type = tf32,
      accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
      num_primitive_operations = 1, allow_imprecise_accumulation = false>}> : (!m, !m) -> !m
  // CHECK-NEXT: dot_general {{.*}} [0] : (
  %5 = "stablehlo.dot_general"(%x, %x) <{
      dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>,
      precision_config = [#highest, #highest]}> {other} : (!m, !m) -> !m
  // CHECK-NEXT: dot_general {{.*}} [0] : (
  %6 = stablehlo.dot %n, %n : (tensor<8x8xi32>, tensor<8x8xi32>) -> tensor<8x8xi32>
  // PLAIN-NEXT: dot_general {{.*}} [0] : (
  // FLAG-NEXT: dot_general {{.*}} {weir.rounds_to = tf32}
  %7 = "stablehlo.dot"(%x, %x) <{precision_config = [#stablehlo<precision HIGH>, #stablehlo<precision HIGH>]}> : (!m, !m) -> !m
  // CHECK-NEXT: dot_general {{.*}} [0] : (
  %8 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0], // Note: a "comment".
      precision = [HIGHEST, HIGHEST] : (!m, !m) -> !m
  return %0, %1, %2, %3, %4, %5, %6, %7, %8 : !m, !m, !m, !m, !m, !m, tensor<8x8xi32>, !m, !m
}
