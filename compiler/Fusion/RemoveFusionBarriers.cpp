//===- RemoveFusionBarriers.cpp - Keep only the order that they imply -----===//
// `jax.checkpoint` passes a layer's input and its cotangent through one
// optimization barrier, so that the layer is not computed again too early. A
// single device runs dispatches in written order, which is enough for that.
// With several devices the scheduler may reorder them, so each reader of the
// barrier gets the barrier's last operand as an extra input, which its kernel
// ignores. Expects: dispatches. Ensures: no fusion barrier is left.

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Fusion/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace weir::fusion {
namespace {

/// `barriers` are what one optimization barrier became on one device.
void makeReadersWait(ArrayRef<FusionBarrierOp> barriers) {
  Value last;
  for (FusionBarrierOp barrier : barriers) {
    Operation *producer = barrier.getSource().getDefiningOp();
    if (producer && producer->getBlock() == barrier->getBlock() &&
        countElements(barrier) != 0 &&
        (!last || last.getDefiningOp()->isBeforeInBlock(producer)))
      last = barrier.getSource();
  }
  if (!last)
    return;
  auto isLast = [&](Value input) {
    auto barrier = input.getDefiningOp<FusionBarrierOp>();
    return (barrier ? barrier.getSource() : input) == last;
  };
  llvm::SetVector<Operation *> readers;
  for (FusionBarrierOp barrier : barriers)
    readers.insert_range(barrier->getUsers());
  for (Operation *user : readers) {
    auto reader = dyn_cast<DispatchOp>(user);
    if (!reader || reader->getBlock() != last.getParentBlock() ||
        !last.getDefiningOp()->isBeforeInBlock(reader) ||
        llvm::any_of(reader.getInputs(), isLast))
      continue;
    reader.getInputsMutable().append(last);
    reader.getBody().addArgument(last.getType(), reader.getLoc());
  }
}

} // namespace

LogicalResult removeFusionBarriers(ModuleOp module) {
  llvm::MapVector<std::tuple<Attribute, Block *, int64_t>,
                  SmallVector<FusionBarrierOp>>
      siblings;
  module.walk([&](FusionBarrierOp barrier) {
    siblings[{barrier->getAttr(kSiblingsAttr), barrier->getBlock(),
              getDevice(barrier.getResult())}]
        .push_back(barrier);
  });
  if (module->getAttrOfType<IntegerAttr>(kDeviceCountAttr).getInt() > 1)
    for (auto &[key, barriers] : siblings)
      makeReadersWait(barriers);
  for (auto &[key, barriers] : siblings)
    for (FusionBarrierOp barrier : barriers) {
      barrier.replaceAllUsesWith(barrier.getSource());
      barrier.erase();
    }
  return success();
}

} // namespace weir::fusion
