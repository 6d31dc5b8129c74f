//===- Box.cpp - The live part of dimensions that share one loop ----------===//

#include "compiler/Analysis/Box.h"

namespace weir {

Extents getLoopExtents(fusion::DispatchOp dispatch, ArrayRef<int64_t> shape) {
  Extents extents(shape.size(), 0);
  for (Value output : dispatch.getBody().front().back().getOperands())
    if (typeOf(output).getNumElements() == product(shape))
      extents = unite(
          extents, reshapeExtents(getExtents(output), shapeOf(output), shape));
  return extents;
}

} // namespace weir
