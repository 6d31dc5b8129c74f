// RUN: weir-opt %s --weir-simplify-control-flow | FileCheck %s

// CHECK-LABEL: @last_step_may_pass_the_bound(
// CHECK: weir.repeat 4
func.func @last_step_may_pass_the_bound() -> tensor<i32> {
  %start = stablehlo.constant dense<1> : tensor<i32>
  %bound = stablehlo.constant dense<11> : tensor<i32>
  %step = stablehlo.constant dense<3> : tensor<i32>
  %0 = stablehlo.while(%i = %start) : tensor<i32> cond {
    %go = stablehlo.compare LT, %i, %bound : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.add %i, %step : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  return %0 : tensor<i32>
}

// CHECK-LABEL: @bound_may_come_first(
// CHECK: weir.repeat 3
func.func @bound_may_come_first() -> tensor<i32> {
  %start = stablehlo.constant dense<10> : tensor<i32>
  %bound = stablehlo.constant dense<0> : tensor<i32>
  %step = stablehlo.constant dense<-5> : tensor<i32>
  %0 = stablehlo.while(%i = %start) : tensor<i32> cond {
    %go = stablehlo.compare LE, %bound, %i : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.add %i, %step : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  return %0 : tensor<i32>
}

// CHECK-LABEL: @counter_that_would_wrap_stays_a_while(
// CHECK: stablehlo.while
func.func @counter_that_would_wrap_stays_a_while() -> tensor<i8> {
  %start = stablehlo.constant dense<0> : tensor<i8>
  %bound = stablehlo.constant dense<127> : tensor<i8>
  %step = stablehlo.constant dense<2> : tensor<i8>
  %0 = stablehlo.while(%i = %start) : tensor<i8> cond {
    %go = stablehlo.compare LT, %i, %bound : (tensor<i8>, tensor<i8>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.add %i, %step : tensor<i8>
    stablehlo.return %next : tensor<i8>
  }
  return %0 : tensor<i8>
}

// CHECK-LABEL: @counter_that_skips_its_bound_stays_a_while(
// CHECK: stablehlo.while
func.func @counter_that_skips_its_bound_stays_a_while() -> tensor<i32> {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %bound = stablehlo.constant dense<7> : tensor<i32>
  %step = stablehlo.constant dense<2> : tensor<i32>
  %0 = stablehlo.while(%i = %start) : tensor<i32> cond {
    %go = stablehlo.compare NE, %i, %bound : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.add %i, %step : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  return %0 : tensor<i32>
}

// CHECK-LABEL: @index_out_of_range_takes_the_last_branch(
// CHECK-NEXT: stablehlo.constant
// CHECK-NEXT: return %arg1
func.func @index_out_of_range_takes_the_last_branch(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %index = stablehlo.constant dense<-1> : tensor<i32>
  %0 = "stablehlo.case"(%index) ({
    stablehlo.return %x : tensor<f32>
  }, {
    stablehlo.return %y : tensor<f32>
  }) : (tensor<i32>) -> tensor<f32>
  return %0 : tensor<f32>
}
