// RUN: weir-opt %s --weir-move-channels-last | FileCheck %s

!x = tensor<1x4x8xf32>
!k = tensor<4x4x3xf32>

// CHECK-LABEL: @values_between_convolutions_have_channels_last(
// CHECK-NEXT:    stablehlo.convolution{{.*}} [b, f, 0]x[o, i, 0]->[b, 0, f]
// CHECK-NEXT:    stablehlo.tanh %{{.*}} : tensor<1x8x4xf32>
// CHECK-NEXT:    stablehlo.transpose %{{.*}}, dims = [0, 2, 1]
// CHECK-NEXT:    stablehlo.convolution{{.*}} [b, f, 0]x[o, i, 0]->[b, f, 0]
// CHECK-NEXT:    return
func.func @values_between_convolutions_have_channels_last(%x: !x, %k: !k) -> !x {
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[1, 1]]}
      {batch_group_count = 1, feature_group_count = 1} : (!x, !k) -> !x
  %1 = stablehlo.tanh %0 : !x
  %2 = stablehlo.convolution(%1, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[1, 1]]}
      {batch_group_count = 1, feature_group_count = 1} : (!x, !k) -> !x
  return %2 : !x
}
