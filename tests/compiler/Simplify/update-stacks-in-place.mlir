// RUN: weir-opt %s --weir-update-stacks-in-place | FileCheck %s

// CHECK-LABEL: @result_takes_the_place_of_the_input(
// CHECK-SAME:    %[[XS:[^:]+]]: tensor<3x8xf32>
// CHECK: weir.repeat 3(%{{.*}}, %[[XS]])
// CHECK: ^bb0(%{{.*}}, %[[STACK:[^:]+]]: tensor<3x8xf32>)
// CHECK-NOT: dynamic_slice
// CHECK: %[[NEXT:.*]] = stablehlo.dynamic_update_slice %[[STACK]], {{.*}} : (tensor<3x8xf32>, tensor<1x2xf32>,
// CHECK: stablehlo.return %{{.*}}, %[[NEXT]]
func.func @result_takes_the_place_of_the_input(%xs: tensor<3x8xf32>, %new: tensor<1x2xf32>, %at: tensor<i32>) -> tensor<3x8xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %empty = stablehlo.constant dense<0.0> : tensor<3x8xf32>
  %r:2 = weir.repeat 3(%zero, %empty) : tensor<i32>, tensor<3x8xf32> {
  ^bb0(%i: tensor<i32>, %ys: tensor<3x8xf32>):
    %old = stablehlo.dynamic_slice %xs, %i, %zero, sizes = [1, 8] : (tensor<3x8xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
    %row = stablehlo.dynamic_update_slice %old, %new, %zero, %at : (tensor<1x8xf32>, tensor<1x2xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
    %next = stablehlo.dynamic_update_slice %ys, %row, %i, %zero : (tensor<3x8xf32>, tensor<1x8xf32>, tensor<i32>, tensor<i32>) -> tensor<3x8xf32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %next : tensor<i32>, tensor<3x8xf32>
  }
  return %r#1 : tensor<3x8xf32>
}

// CHECK-LABEL: @old_row_is_saved_for_a_later_reader(
// CHECK: %[[OLD:.*]] = stablehlo.dynamic_slice %arg0
// CHECK: %[[SAVED:.*]] = weir.fusion_barrier %[[OLD]]
// CHECK: %[[NEXT:.*]] = stablehlo.dynamic_update_slice %arg0, %arg1
// CHECK: %[[ROW:.*]] = stablehlo.dynamic_slice %[[NEXT]]
// CHECK: stablehlo.subtract %[[ROW]], %[[SAVED]]
func.func @old_row_is_saved_for_a_later_reader(%stack: tensor<3x8xf32>, %new: tensor<1x2xf32>, %i: tensor<i32>) -> (tensor<3x8xf32>, tensor<1x8xf32>) {
  %old = stablehlo.dynamic_slice %stack, %i, %i, sizes = [1, 8] : (tensor<3x8xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
  %row = stablehlo.dynamic_update_slice %old, %new, %i, %i : (tensor<1x8xf32>, tensor<1x2xf32>, tensor<i32>, tensor<i32>) -> tensor<1x8xf32>
  %change = stablehlo.subtract %row, %old : tensor<1x8xf32>
  %next = stablehlo.dynamic_update_slice %stack, %row, %i, %i : (tensor<3x8xf32>, tensor<1x8xf32>, tensor<i32>, tensor<i32>) -> tensor<3x8xf32>
  return %next, %change : tensor<3x8xf32>, tensor<1x8xf32>
}
