// RUN: weir-compile %s --target=cuda --emit=offer-to-cublas | FileCheck %s

!x = tensor<2048x4096xbf16>
!w = tensor<4096x4096xbf16>

// The residual stays with the product, which may overwrite it. The product is
// stored anyway, so the loop gives only the other result.
// CHECK:      %[[SUM:.+]] = fusion.dispatch contraction(%{{.+}}, %{{.+}}, %{{.+}}) config(#codegen.gpu<tensor_cores
// CHECK-SAME:   reusable = array<i64: 0, 2>
// CHECK-SAME:   weir.cublas = "bf16->bf16 batches=1 m=2048 n=4096 k=4096
// CHECK-SAME:     lhs=0 offset=0 k_major=1 stride=4096 batch_stride=0
// CHECK-SAME:     rhs=1 offset=0 k_major=0 stride=4096 batch_stride=0
// CHECK-SAME:     residual=2 offset=0 bias=-1 offset=0"
// CHECK-SAME:   weir.workspace = 16777216
// CHECK:        stablehlo.add
// CHECK-NOT:    stablehlo.tanh
// CHECK:      %[[TANH:.+]] = fusion.dispatch loop(%[[SUM]]) config(#codegen.gpu<loop
// CHECK-NOT:    weir.cublas
// CHECK:        stablehlo.tanh
// CHECK:      fusion.yield %[[SUM]], %[[TANH]]
func.func @main(%x: !x, %w: !w, %residual: !x) -> (!x, !x) {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !x
  %sum = stablehlo.add %y, %residual : !x
  %tanh = stablehlo.tanh %sum : !x
  return %sum, %tanh : !x, !x
}
