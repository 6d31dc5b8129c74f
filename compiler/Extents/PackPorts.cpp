//===- PackPorts.cpp - Take and give dense arrays -------------------------===//
// Callers know nothing of capacities. Where only the outermost size varies, a
// dense array already has the capacity's strides. Otherwise an argument's
// readers work out its strides, and a result is copied.
// Expects: one device's program. Ensures: each port's buffer starts with the
// dense array, or the dense tile, of its true size.

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Extents/Dense.h"
#include "compiler/Extents/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::extents {

/// The true shape of the part of a port that one device holds.
static Extents getTileExtents(Value port, DictionaryAttr attributes) {
  Extents extents = getWhole(shapeOf(port));
  if (!attributes)
    return extents;
  auto tiling = attributes.getAs<spmd::TilingAttr>(spmd::kTilingAttr);
  for (auto [dim, size] :
       llvm::enumerate(readExtents(attributes.get(kExtentsAttr))))
    if (!size.isConstant())
      extents[dim] = divideCeil(size, tiling ? tiling.getTiles()[dim] : 1);
  return extents;
}

LogicalResult packPorts(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function->hasAttr(kDimensionsAttr))
      continue;
    auto b = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(),
                                                &function.front());
    for (auto [index, argument] : llvm::enumerate(function.getArguments())) {
      auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
      b.setLoc(argument.getLoc());
      Value unpacked =
          unpack({b, argument},
                 getTileExtents(argument, function.getArgAttrDict(index)));
      for (OpOperand *use : uses)
        use->set(unpacked);
    }
    Operation &end = function.front().back();
    b.setInsertionPoint(&end);
    for (auto [index, use] : llvm::enumerate(end.getOpOperands())) {
      b.setLoc(use.get().getLoc());
      use.set(
          pack({b, use.get()},
               getTileExtents(use.get(), function.getResultAttrDict(index))));
    }
  }
  return success();
}

} // namespace weir::extents
