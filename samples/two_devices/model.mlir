// Computes (x @ x - x) + x * x, with one term on each of two devices.
//
// An op runs where its operands are, and inputs arrive on device 0. Two
// composites do the placing: "weir.transfer" moves a value to a device, and
// "weir.barrier" ends the partition that makes a value. Both decompose to the
// identity, so any other StableHLO compiler gives the same result.

func.func public @main(%x: tensor<2x2xf32> loc("x")) -> tensor<2x2xf32> {
  // Device 0. The barrier keeps the product and its user in two partitions.
  %product = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
      : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %finished = stablehlo.composite "weir.barrier" %product
      {decomposition = @identity} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %left = stablehlo.subtract %finished, %x : tensor<2x2xf32>

  // Device 1 fetches x, works at the same time, and sends its term back.
  %x_on_1 = stablehlo.composite "weir.transfer" %x
      {composite_attributes = {device = 1 : i64}, decomposition = @identity}
      : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %squares = stablehlo.multiply %x_on_1, %x_on_1 : tensor<2x2xf32>
  %right = stablehlo.composite "weir.transfer" %squares
      {composite_attributes = {device = 0 : i64}, decomposition = @identity}
      : (tensor<2x2xf32>) -> tensor<2x2xf32>

  // Device 0 waits for device 1 only here.
  %sum = stablehlo.add %left, %right : tensor<2x2xf32>
  return %sum : tensor<2x2xf32>
}

func.func private @identity(%value: tensor<2x2xf32>) -> tensor<2x2xf32> {
  return %value : tensor<2x2xf32>
}
