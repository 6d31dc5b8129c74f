//===- ViewSlices.cpp - Move a slice's offset out of its kernel -----------===//
// The steps of an unrolled loop read `x[0]`, `x[1]` and so on. With the slice
// inside, each step has a kernel of its own; given a view, they all share one.
// Expects: dispatches. Ensures: no dispatch takes a tensor only to slice one
// aligned range of bytes from it, unless the tensor is a global.

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Fusion/Passes.h"
#include "runtime/schema/FileFormat.h"

namespace weir::fusion {
namespace {

void viewSlice(DispatchOp dispatch, OpOperand &operand) {
  BlockArgument input =
      dispatch.getBody().getArgument(operand.getOperandNumber());
  auto slice = input.hasOneUse()
                   ? dyn_cast<stablehlo::SliceOp>(*input.user_begin())
                   : nullptr;
  // A target may give a global a layout, in which the range is not one.
  if (!slice || countElements(slice) == 0 ||
      operand.get().getDefiningOp<LoadOp>() ||
      llvm::any_of(slice->getUsers(), llvm::IsaPred<YieldOp>))
    return;
  std::optional<int64_t> offset = traceViews(slice).second;
  if (!offset || *offset % schema::kAlignment != 0)
    return;
  OpBuilder builder(dispatch);
  auto view = ViewOp::create(builder, slice.getLoc(), slice.getType(),
                             operand.get(), *offset);
  setDevice(view, getDevice(dispatch));
  operand.set(view);
  input.setType(slice.getType());
  slice.replaceAllUsesWith(input);
  slice.erase();
}

} // namespace

LogicalResult viewSlices(ModuleOp module) {
  module.walk([](DispatchOp dispatch) {
    for (OpOperand &operand : dispatch->getOpOperands())
      viewSlice(dispatch, operand);
  });
  return success();
}

} // namespace weir::fusion
