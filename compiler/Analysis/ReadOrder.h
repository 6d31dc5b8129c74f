//===- ReadOrder.h - The order in which a kernel reads a value ------------===//

#pragma once

#include "compiler/Analysis/OpKinds.h"
#include "llvm/ADT/SetVector.h"

namespace weir {

/// Whether a dispatch's body reads each element of `value` only for the
/// results' elements at the same position. With `mayReduceRows` it may also
/// reduce rows, since a row is reduced before any of it is written.
inline bool isReadInOrder(Value value, bool mayReduceRows) {
  llvm::SetVector<Value> values(llvm::from_range, ValueRange(value));
  for (size_t i = 0; i < values.size(); ++i)
    for (Operation *user : values[i].getUsers()) {
      if (auto reduce = dyn_cast<stablehlo::ReduceOp>(user)) {
        if (!mayReduceRows || getRowSize(reduce) <= 1 ||
            countElements(values[i]) <= 1)
          return false;
      } else if (isElementwise(user) || isa<stablehlo::ReshapeOp>(user)) {
        values.insert(user->getResult(0));
      } else if (!isa<fusion::YieldOp>(user)) {
        return false;
      }
    }
  return true;
}

} // namespace weir
