// RUN: weir-opt %s --weir-assign-ids | FileCheck %s

!t = tensor<16xf32>

// CHECK-LABEL: @every_op_that_targets_share_gets_an_id(
// CHECK-SAME:    stream.id = 0
// CHECK-NEXT:    weir.repeat {{.*}}stream.id = 1
// CHECK:         stream.partition {{.*}}stream.id = 2
// CHECK-NEXT:    fusion.dispatch loop(%{{[a-z0-9]+}}) :
// CHECK:         stream.async.transfer {{.*}}stream.id = 3
func.func @every_op_that_targets_share_gets_an_id(%x: !t) -> !t {
  %r = weir.repeat 3(%x) : !t {
  ^bb0(%carried: !t):
    %next = stream.partition : !t {
      %a = fusion.dispatch loop(%carried) : (!t) -> !t {
      ^bb0(%i: !t): fusion.yield %i : !t }
      %sent = stream.async.transfer %a from 0 to 1 by 0 : !t
      fusion.yield %sent : !t
    }
    stablehlo.return %next : !t
  }
  return %r : !t
}
