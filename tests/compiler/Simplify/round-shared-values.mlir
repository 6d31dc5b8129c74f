// RUN: weir-opt %s --weir-round-shared-values | FileCheck %s

!h = tensor<4xbf16>

// CHECK-LABEL: @only_the_sum_with_two_users_is_rounded(
// CHECK-NEXT:    %[[SUM:.*]] = stablehlo.add
// CHECK-NEXT:    %[[ROUNDED:.*]] = stablehlo.convert %[[SUM]] : tensor<4xbf16>
// CHECK-NEXT:    %[[PART:.*]] = stablehlo.subtract %[[ROUNDED]], %arg0
// CHECK-NEXT:    %[[ERROR:.*]] = stablehlo.subtract %[[PART]], %arg1
// CHECK-NEXT:    return %[[ROUNDED]], %[[ERROR]]
func.func @only_the_sum_with_two_users_is_rounded(%x: !h, %y: !h) -> (!h, !h) {
  %sum = stablehlo.add %x, %y : !h
  %part = stablehlo.subtract %sum, %x : !h
  %error = stablehlo.subtract %part, %y : !h
  return %sum, %error : !h, !h
}
