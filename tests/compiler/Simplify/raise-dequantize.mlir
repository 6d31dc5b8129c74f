// RUN: weir-opt %s --weir-raise-dequantize | FileCheck %s

// CHECK-LABEL: @signed_codes_are_packed_along_k_with_a_bias(
// CHECK-DAG:     %[[ZEROS:.*]] = stablehlo.constant dense<1.280000e+02>
// CHECK-DAG:     %[[WORDS:.*]] = stablehlo.reduce{{.*}} -> tensor<3x6xui32>
// CHECK:         %[[W:.*]] = weir.dequantize %[[WORDS]], %{{.*}}, %[[ZEROS]] code ui8 axis 0 blocks [10, 1] :
// CHECK-SAME:      tensor<1x6xf16>
// CHECK:         stablehlo.dot_general %arg0, %[[W]]
func.func @signed_codes_are_packed_along_k_with_a_bias(%x: tensor<10xf32>) -> tensor<6xf32> {
  %q = weir.weight "q" : tensor<10x6xi8>
  %s = weir.weight "s" : tensor<6xf16>
  %0 = stablehlo.convert %q : (tensor<10x6xi8>) -> tensor<10x6xf32>
  %1 = stablehlo.convert %s : (tensor<6xf16>) -> tensor<6xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [1] : (tensor<6xf32>) -> tensor<10x6xf32>
  %3 = stablehlo.multiply %0, %2 : tensor<10x6xf32>
  %4 = stablehlo.dot_general %x, %3, contracting_dims = [0] x [0] : (tensor<10xf32>, tensor<10x6xf32>) -> tensor<6xf32>
  return %4 : tensor<6xf32>
}

// CHECK-LABEL: @masked_words_take_four_bits(
// CHECK:         weir.dequantize {{.*}} code ui4 axis 1
func.func @masked_words_take_four_bits(%x: tensor<16xf32>) -> tensor<6xf32> {
  %q = weir.weight "words" : tensor<6x16xi32>
  %mask = stablehlo.constant dense<15> : tensor<6x16xi32>
  %0 = stablehlo.and %q, %mask : tensor<6x16xi32>
  %1 = stablehlo.convert %0 : (tensor<6x16xi32>) -> tensor<6x16xf32>
  %2 = stablehlo.dot_general %x, %1, contracting_dims = [0] x [1] : (tensor<16xf32>, tensor<6x16xf32>) -> tensor<6xf32>
  return %2 : tensor<6xf32>
}

// CHECK-LABEL: @wide_integers_and_inputs_are_no_codes(
// CHECK-NOT:     weir.dequantize
func.func @wide_integers_and_inputs_are_no_codes(%x: tensor<16xi8>) -> tensor<6xf32> {
  %q = weir.weight "words" : tensor<6x16xi32>
  %0 = stablehlo.convert %q : (tensor<6x16xi32>) -> tensor<6x16xf32>
  %1 = stablehlo.convert %x : (tensor<16xi8>) -> tensor<16xf32>
  %2 = stablehlo.dot_general %1, %0, contracting_dims = [0] x [1] : (tensor<16xf32>, tensor<6x16xf32>) -> tensor<6xf32>
  return %2 : tensor<6xf32>
}
