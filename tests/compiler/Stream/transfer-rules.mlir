// RUN: weir-opt %s --verify-diagnostics

func.func @a_third_device_cannot_run_a_transfer(%x: tensor<4xf32>) {
  // expected-error @+1 {{T1}}
  %y = stream.async.transfer %x from 0 to 1 by 2 : tensor<4xf32>
  return
}
