//===- Copies.cpp - Copy only what is live --------------------------------===//

#include "compiler/Extents/Copies.h"

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Weir/Devices.h"

namespace weir::extents {
using namespace stablehlo;
namespace {

/// Whether `value` or a view of it has a reader after `user`, which holds
/// `use`.
bool isReadAfter(Value value, OpOperand &use, Operation *user) {
  return llvm::any_of(value.getUses(), [&](OpOperand &other) {
    Operation *reader = other.getOwner();
    if (isa<MaskOp, ReshapeOp>(reader))
      return isReadAfter(reader->getResult(0), use, user);
    return reader == use.getOwner()
               ? &other != &use
               : user->isBeforeInBlock(
                     user->getBlock()->findAncestorOpInBlock(*reader));
  });
}

/// Whether anything may read `value` after `use` has taken it.
bool isUsedAfter(Value value, OpOperand &use) {
  Operation *user = use.getOwner();
  for (; user->getBlock() != value.getParentBlock(); user = user->getParentOp())
    if (isLoop(user->getParentOp()))
      return true;
  return isReadAfter(value, use, user);
}

/// Whether only elementwise ops lie between `value` and the end of its block.
bool isOnlyMapped(Value value) {
  SetVector<Operation *> users(llvm::from_range, value.getUsers());
  for (size_t i = 0; i < users.size(); ++i) {
    if (!isElementwise(users[i]) && !isa<MaskOp>(users[i]) &&
        !users[i]->hasTrait<OpTrait::IsTerminator>())
      return false;
    users.insert_range(users[i]->getUsers());
  }
  return true;
}

bool endsLoop(Operation *op) {
  return op->hasTrait<OpTrait::IsTerminator>() && isLoop(op->getParentOp());
}

} // namespace

bool needsCopy(OpOperand &use) {
  Operation *user = use.getOwner();
  if (!user->hasTrait<OpTrait::IsTerminator>() && !isLoop(user) &&
      use.getOperandNumber() >= getTiedOperands(user).size())
    return false;
  Value source = lookThrough<MaskOp>(
      traceViews(lookThrough<MaskOp, ReshapeOp>(use.get())).first);
  Operation *producer = source.getDefiningOp();
  if (endsLoop(user)) {
    Value old = user->getBlock()->getArgument(use.getOperandNumber());
    if (source == old)
      return false;
    if (!producer || (!isControlFlow(producer) &&
                      getTiedOperands(producer).empty() && !isOnlyMapped(old)))
      return true;
  }
  if (!producer && isa<func::FuncOp>(source.getParentBlock()->getParentOp()) &&
      !getDonatedResult(source))
    return true;
  return isa_and_present<fusion::LoadOp>(producer) || isUsedAfter(source, use);
}

void copyLivePart(OpOperand &use, ArrayRef<Size> extents) {
  ImplicitLocOpBuilder b(use.getOwner()->getLoc(), use.getOwner());
  auto interpose = [&](Operation *op) {
    setDevice(op, getDevice(use.get()));
    setExtents(op, extents);
    use.set(op->getResult(0));
  };
  // Fused into the copy, the producer would still read the old value.
  if (endsLoop(use.getOwner()))
    interpose(FusionBarrierOp::create(b, use.get()));
  ArrayAttr none = b.getArrayAttr({});
  interpose(
      RegroupOp::create(b, use.get().getType(), use.get(), 0, none, none));
}

} // namespace weir::extents
