//===- Devices.cpp - Where placement put each value -----------------------===//

#include "compiler/Dialects/Weir/Devices.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir {

int64_t getDevice(Operation *op) {
  // The ops in a global's body are on the global's device.
  while (!op->hasAttr(kDeviceAttr))
    op = op->getParentOp();
  return op->getAttrOfType<IntegerAttr>(kDeviceAttr).getInt();
}

int64_t getDevice(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *owner =
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  unsigned index = argument ? argument.getArgNumber()
                            : cast<OpResult>(value).getResultNumber();
  if (auto function = dyn_cast<func::FuncOp>(owner))
    return function.getArgAttrOfType<IntegerAttr>(index, kDeviceAttr).getInt();
  if (auto devices = owner->getAttrOfType<DenseI64ArrayAttr>(kDevicesAttr))
    return devices[index];
  return getDevice(owner);
}

void setDevice(Operation *op, int64_t device) {
  op->setAttr(kDeviceAttr, Builder(op).getI64IntegerAttr(device));
}

} // namespace weir
