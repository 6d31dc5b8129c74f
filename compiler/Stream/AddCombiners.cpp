//===- AddCombiners.cpp - A kernel for each collective that reduces -------===//
// The runtime reduces by copying pieces and combining two at a time. As that is
// an ordinary dispatch, every target has every reduction for every type.
// Expects: partitions. Ensures: a combiner just before each such collective.

#include "compiler/Fusion/Devices.h"
#include "compiler/Import/SpmdOps.h"
#include "compiler/Stream/Passes.h"
#include "compiler/Stream/StreamOps.h"

namespace weir::stream {

static void addCombiner(spmd::CollectiveOp op) {
  if (op.getReduction() == spmd::Reduction::None)
    return;
  RankedTensorType source = op.getSource().getType();
  Type piece = source.clone(
      {source.getNumElements() / static_cast<int64_t>(op.getPieces())});
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto startBody = [&](Operation *owner) {
    setDevice(owner, getDevice(op.getResult()));
    return b
        .createBlock(&owner->getRegion(0), {}, {piece, piece},
                     {op.getLoc(), op.getLoc()})
        ->getArguments();
  };
  ValueRange pieces = startBody(CombinerOp::create(b));
  auto dispatch = fusion::DispatchOp::create(
      b, piece, pieces, ArrayRef<int64_t>(), ArrayRef<int64_t>{0, 0});
  fusion::YieldOp::create(b, dispatch.getResults());
  pieces = startBody(dispatch);
  fusion::YieldOp::create(
      b, spmd::createReduction(b, op.getReduction(), pieces[0], pieces[1]));
}

LogicalResult addCombiners(ModuleOp module) {
  module.walk(addCombiner);
  return success();
}

} // namespace weir::stream
