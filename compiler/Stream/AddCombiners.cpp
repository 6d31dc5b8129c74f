//===- AddCombiners.cpp - A kernel for each collective that reduces -------===//
// The runtime reduces by copying pieces and combining two at a time. With a
// dispatch as the combiner, every target has every reduction for every type.
// Expects: partitions. Ensures: a combiner just before each such collective.

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Stream/Passes.h"

namespace weir::stream {

static void addCombiner(spmd::CollectiveOp op) {
  if (op.getReduction() == spmd::Reduction::None)
    return;
  RankedTensorType source = op.getSource().getType();
  Type piece = source.clone(
      {source.getNumElements() / static_cast<int64_t>(op.getPieces())});
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto combiner = CombinerOp::create(b);
  ValueRange pieces = b.createBlock(&combiner->getRegion(0), {}, {piece, piece},
                                    {op.getLoc(), op.getLoc()})
                          ->getArguments();
  auto dispatch =
      fusion::DispatchOp::create(b, fusion::Kind::Loop, piece, pieces);
  dispatch.setReusable({0, 0});
  fusion::YieldOp::create(b, dispatch.getResults());
  setDevice(combiner, getDevice(op.getResult()));
  setDevice(dispatch, getDevice(op.getResult()));
  b.setInsertionPointToEnd(&dispatch.getBody().front());
  pieces = dispatch.getBody().getArguments();
  fusion::YieldOp::create(
      b, spmd::createReduction(b, op.getReduction(), pieces[0], pieces[1]));
}

LogicalResult addCombiners(ModuleOp module) {
  module.walk(addCombiner);
  return success();
}

} // namespace weir::stream
