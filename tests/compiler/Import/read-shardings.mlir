// RUN: weir-opt %s --weir-read-shardings | FileCheck %s

!v = tensor<8xf32>

// CHECK: spmd.mesh_size = 2
module attributes {mhlo.num_partitions = 2 : i32} {
  sdy.mesh @mesh = <["x"=2]>

  // CHECK-LABEL: @both_syntaxes_give_tilings(
  // CHECK-DAG:     spmd.constrain %arg0 <[2] on [0, 1]>
  // CHECK-DAG:     spmd.constrain %arg1 <[2] on [1, 0]>
  func.func @both_syntaxes_give_tilings(%a: !v {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
                                        %b: !v {mhlo.sharding = "{devices=[2]1,0}"}) -> (!v, !v) {
    return %a, %b : !v, !v
  }

  // CHECK-LABEL: @manual_region_is_inlined(
  // CHECK:         %[[IN:.*]] = spmd.enter {{.*}} tensor<8xf32> -> tensor<4xf32>
  // CHECK-NEXT:    %[[OUT:.*]] = stablehlo.negate %[[IN]]
  // CHECK-NEXT:    spmd.leave %[[OUT]] {{.*}} tensor<4xf32> -> tensor<8xf32>
  func.func @manual_region_is_inlined(%a: !v) -> !v {
    %0 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>]
        manual_axes={"x"} (%part: tensor<4xf32>) {
      %1 = stablehlo.negate %part : tensor<4xf32>
      sdy.return %1 : tensor<4xf32>
    } : (!v) -> !v
    return %0 : !v
  }
}
