// RUN: weir-compile %s --target=cuda --emit merge-launches | FileCheck %s
// RUN: weir-compile %s --target=vulkan --emit commands | FileCheck %s --check-prefix=COMMANDS
// RUN: weir-compile %s --target=vulkan --explain -o %t 2>&1 | FileCheck %s --check-prefix=EXPLAIN

// The exponential is a prologue of all three products. Two of those are siblings, and the third
// follows the first. The sum does not depend on the update, and joins it.
// CHECK:      %[[FIRST:.+]]:3 = fusion.dispatch phase({{.*}}) config(#codegen.gpu<merged,
// CHECK:        codegen.merged prologues [0]
// CHECK-NEXT:     %[[H:.+]] = fusion.dispatch loop(
// CHECK:          %[[A:.+]] = fusion.dispatch contraction(%[[H]],
// CHECK:          %[[B:.+]] = fusion.dispatch contraction(%[[H]],
// CHECK:          %[[C:.+]] = fusion.dispatch contraction(%[[H]], %{{.+}}, %[[A]])
// CHECK:          fusion.yield %[[A]], %[[B]], %[[C]]
// CHECK:      fusion.dispatch phase({{.*}}) config(#codegen.gpu<merged, {{.*}}tied = array<i64: 0>
// CHECK:        codegen.merged prologues []
// CHECK-NEXT:     fusion.dispatch update(
// CHECK:          fusion.dispatch rows(
// CHECK-NOT:  fusion.dispatch

// COMMANDS:      partition 0
// COMMANDS-NEXT:   dispatch
// COMMANDS-NEXT:   barrier
// COMMANDS-NEXT:   dispatch input4[{{.*}} -> input4[0:4096], output1
// COMMANDS-NEXT: return input4

// EXPLAIN:      loop [[KERNEL:merged_dot_general_[0-9x_]+]] on {{.*}}; part 1 of 4 of one launch, which
// EXPLAIN-NEXT: contraction [[KERNEL]] on {{.*}}; part 2 of 4 of one launch{{$}}
!x = tensor<1x256xf32>
!w = tensor<256x64xf32>
!y = tensor<1x64xf32>
!cache = tensor<16x64xf32>
func.func @main(%x: !x, %a: !w, %b: !w, %c: !w, %cache: !cache {tf.aliasing_output = 0 : i32},
                %at: tensor<i32>) -> (!cache, tensor<1xf32>) {
  %h = stablehlo.exponential %x : !x
  %p = stablehlo.dot_general %h, %a, contracting_dims = [1] x [0] : (!x, !w) -> !y
  %q = stablehlo.dot_general %h, %b, contracting_dims = [1] x [0] : (!x, !w) -> !y
  %r = stablehlo.dot_general %h, %c, contracting_dims = [1] x [0] : (!x, !w) -> !y
  %gated = stablehlo.multiply %p, %r : !y
  %updated = stablehlo.dynamic_update_slice %cache, %q, %at, %at
      : (!cache, !y, tensor<i32>, tensor<i32>) -> !cache
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%gated init: %zero) applies stablehlo.add across dimensions = [1]
      : (!y, tensor<f32>) -> tensor<1xf32>
  return %updated, %sum : !cache, tensor<1xf32>
}
