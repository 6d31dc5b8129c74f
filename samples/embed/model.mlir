// x * x + x
func.func public @main(%x: tensor<4xf32> loc("x")) -> tensor<4xf32> {
  %squares = stablehlo.multiply %x, %x : tensor<4xf32>
  %sums = stablehlo.add %squares, %x : tensor<4xf32>
  return %sums : tensor<4xf32>
}
