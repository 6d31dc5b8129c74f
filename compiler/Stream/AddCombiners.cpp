//===- AddCombiners.cpp - A kernel for each collective that reduces -------===//
// The runtime reduces by combining pieces: two at a time, or one from every
// member if they are small. With a dispatch as the combiner, every target has
// every reduction for every type.
// Expects: partitions. Ensures: a combiner just before each such collective.

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Dialects/Weir/Extents.h"
#include "compiler/Stream/Passes.h"

namespace weir::stream {

static void addCombiner(spmd::CollectiveOp op, fusion::GlobalOp sizes) {
  if (op.getReduction() == spmd::Reduction::None)
    return;
  RankedTensorType source = op.getSource().getType();
  Type piece = source.clone(
      {source.getNumElements() / static_cast<int64_t>(op.getPieces())});
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto combiner = CombinerOp::create(b);
  size_t count = spmd::combinesAll(op) ? op.getGroupSize() : 2;
  ValueRange pieces = b.createBlock(&combiner->getRegion(0), {},
                                    SmallVector<Type>(count, piece),
                                    SmallVector<Location>(count, op.getLoc()))
                          ->getArguments();
  Attribute live = op->getAttr(kLiveCountAttr);
  fusion::LoadOp table;
  if (live)
    table = fusion::LoadOp::create(b, sizes.getValue().getType(),
                                   sizes.getSymName());
  auto dispatch =
      fusion::DispatchOp::create(b, fusion::Kind::Loop, piece, pieces);
  dispatch.setReusable({0, 0});
  fusion::YieldOp::create(b, dispatch.getResults());
  setDevice(combiner, getDevice(op.getResult()));
  setDevice(dispatch, getDevice(op.getResult()));
  b.setInsertionPointToEnd(&dispatch.getBody().front());
  pieces = dispatch.getBody().getArguments();
  Value total = pieces.front();
  for (Value term : pieces.drop_front()) {
    total = spmd::createReduction(b, op.getReduction(), total, term);
    if (live)
      setExtents(total.getDefiningOp(), Size(live));
  }
  fusion::YieldOp::create(b, total);
  if (!live)
    return;
  dispatch.getInputsMutable().append(table.getResult());
  dispatch.getBody().addArgument(typeOf(table).dropEncoding(), op.getLoc());
}

LogicalResult addCombiners(ModuleOp module) {
  fusion::GlobalOp sizes;
  for (auto global : module.getOps<fusion::GlobalOp>())
    if (isSizeTable(global.getValue()))
      sizes = global;
  module.walk([&](spmd::CollectiveOp op) { addCombiner(op, sizes); });
  return success();
}

} // namespace weir::stream
