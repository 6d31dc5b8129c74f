// RUN: weir-opt %s --weir-check-types --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: @nested_tuples_of_known_types_pass(%arg0: tuple<tensor<2xui4>, tuple<tensor<complex<f64>>, tensor<f8E4M3FN>>>)
func.func @nested_tuples_of_known_types_pass(%t: tuple<tensor<2xui4>, tuple<tensor<complex<f64>>, tensor<f8E4M3FN>>>) {
  return
}

// -----
// expected-error @+1 {{found 'tensor<*xf32>', but a dynamic shape needs a rank}}
func.func @one_fault_of_a_kind_is_reported(%x: tensor<*xf32>, %y: tuple<tensor<?xf32>>) {
  return
}

// -----
// expected-error @+2 {{the element type of 'tensor<tf32>' is not supported}}
// expected-note @+1 {{expected i1}}
func.func @unknown_float_is_refused(%x: tensor<tf32>) {
  return
}
