//===- Splitter.h - Cuts one dispatch into launches -----------------------===//

#pragma once

#include "compiler/Codegen/Gpu/IterationSpace.h"
#include "compiler/Cost/Machine.h"

namespace weir::codegen::gpu {

/// Moves `step`, with a copy of its prologue, to a new dispatch just before
/// `dispatch`. Gives the body's new arguments, which replace its results.
SmallVector<Value> extractDispatch(fusion::DispatchOp dispatch,
                                   Operation *step);

class Splitter {
public:
  Splitter(fusion::DispatchOp dispatch, const Machine &machine)
      : dispatch(dispatch), machine(machine), op(dispatch.getDominantOp()),
        config(dyn_cast_or_null<GpuConfigAttr>(dispatch.getConfigAttr())),
        b(dispatch.getLoc(), dispatch.getContext()) {}

  void run();

private:
  SmallVector<Value> extractLaunch(Operation *step, GpuConfigAttr own = {});
  void wrapIn(Operation *phase);
  void splitK();
  void splitAttention();
  // In SplitSorts.cpp.
  void splitSort();
  void splitScatter();

  fusion::DispatchOp dispatch;
  const Machine &machine;
  Operation *op;
  GpuConfigAttr config;
  ImplicitLocOpBuilder b;
};

} // namespace weir::codegen::gpu
