// RUN: weir-opt %s --split=1,1 --weir-split --weir-place-on-devices --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s --check-prefixes=CHECK,EVEN --implicit-check-not=weir.transfer
// RUN: weir-opt %s --split=3,1 --weir-split --weir-place-on-devices --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s --check-prefixes=CHECK,UNEVEN --implicit-check-not=weir.transfer

!t = tensor<64xf32>

// CHECK-LABEL: @weights_are_divided_by_the_shares(
// CHECK:         weir.weight "a" {weir.device = 0
// CHECK:         weir.weight "b" {weir.device = 0
// EVEN:          weir.weight "c" {weir.device = 1
// UNEVEN:        weir.weight "c" {weir.device = 0
// CHECK:         weir.weight "d" {weir.device = 1
// EVEN:          %[[SENT:.*]] = stablehlo.subtract
// UNEVEN:        %[[SENT:.*]] = stablehlo.multiply
// CHECK-NEXT:    weir.transfer %[[SENT]] to 1
func.func @weights_are_divided_by_the_shares(%x: !t) -> !t {
  %a = weir.weight "a" : !t
  %b = weir.weight "b" : !t
  %c = weir.weight "c" : !t
  %d = weir.weight "d" : !t
  %1 = stablehlo.add %x, %a : !t
  %2 = stablehlo.subtract %1, %b : !t
  %3 = stablehlo.multiply %2, %c : !t
  %4 = stablehlo.divide %3, %d : !t
  return %4 : !t
}

// CHECK-LABEL: @another_function_follows_the_weights(
// CHECK-SAME:    %arg0: tensor<64xf32> {weir.device = 1
// CHECK:         stablehlo.add {{.*}}weir.device = 1
func.func @another_function_follows_the_weights(%x: !t) -> !t {
  %d = weir.weight "d" : !t
  %1 = stablehlo.add %x, %d : !t
  return %1 : !t
}

// -----

!t = tensor<64xf32>

// CHECK-LABEL: @the_cut_is_where_the_fewest_bytes_are_live(
// CHECK:         %[[SMALL:.*]] = stablehlo.slice {{.*}}weir.device = 0
// CHECK-NEXT:    weir.transfer %[[SMALL]] to 1 {{.*}} tensor<8xf32>
// CHECK-NEXT:    stablehlo.pad {{.*}}weir.device = 1
func.func @the_cut_is_where_the_fewest_bytes_are_live(%x: !t) -> !t {
  %a = weir.weight "a" : !t
  %b = weir.weight "b" : !t
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %1 = stablehlo.add %x, %a : !t
  %2 = stablehlo.slice %1 [0:8] : (!t) -> tensor<8xf32>
  %3 = stablehlo.pad %2, %zero, low = [0], high = [56], interior = [0] : (tensor<8xf32>, tensor<f32>) -> !t
  %4 = stablehlo.multiply %3, %b : !t
  return %4 : !t
}

// -----

!t = tensor<64xf32>

// CHECK-LABEL: @a_donated_input_lives_with_the_stage_that_uses_it(
// CHECK-SAME:    %arg1: tensor<64xf32> {weir.device = 1 : i64, weir.donated = 0
// CHECK:         weir.transfer {{.*}} to 1
// CHECK:         stablehlo.subtract %arg1, {{.*}}weir.device = 1
func.func @a_donated_input_lives_with_the_stage_that_uses_it(%x: !t, %state: !t {weir.donated = 0}) -> !t {
  %a = weir.weight "a" : !t
  %b = weir.weight "b" : !t
  %1 = stablehlo.add %x, %a : !t
  %2 = stablehlo.multiply %1, %b : !t
  %3 = stablehlo.subtract %state, %2 : !t
  return %3 : !t
}

// -----

// expected-error @+2 {{cannot split the program over 2 devices: it reads no weights}}
// expected-note @+1 {{name the model's weights with --weights}}
func.func @a_program_without_weights_is_refused(%x: tensor<4xf32>) -> tensor<4xf32> {
  %1 = stablehlo.sine %x : tensor<4xf32>
  return %1 : tensor<4xf32>
}
