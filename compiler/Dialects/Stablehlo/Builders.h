//===- Builders.h - Building ops that have bodies or windows --------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/Expr.h"

namespace weir {

using Values = SmallVector<Value>;
/// Builds ops on a body's arguments, and gives the values to return.
using BodyBuilder = function_ref<Values(ValueRange)>;

/// Fills the empty `region` with a block that takes `types`.
void buildBody(ImplicitLocOpBuilder &b, Region &region, TypeRange types,
               BodyBuilder build);

/// Copies the ops of `body` to the builder, and gives what it returns. A scalar
/// body may be given tensors of one shape, and then applies to each element.
Values inlineBody(ImplicitLocOpBuilder &b, Region &body, ValueRange arguments);

/// Sorts `inputs` stably along `dim`, and keeps the leading `shape` of each.
Values sortAndSlice(ImplicitLocOpBuilder &b, ValueRange inputs, int64_t dim,
                    ArrayRef<int64_t> shape, BodyBuilder comparator);

/// A window of one element, which gives its input back.
Window getUnitWindow(int64_t rank);
/// The window of a running reduction along `dim` of a tensor of `shape`.
Window getScanWindow(ArrayRef<int64_t> shape, int64_t dim, bool isReverse);
DenseIntElementsAttr getPaddingAttr(MLIRContext *context, ArrayRef<int64_t> low,
                                    ArrayRef<int64_t> high);

/// The caller fills the new op's body.
stablehlo::ReduceWindowOp createReduceWindow(ImplicitLocOpBuilder &b,
                                             ValueRange inputs,
                                             ValueRange inits,
                                             const Window &window);
/// NumPy's `cumsum`.
Expr createRunningSum(Expr x, int64_t dim);

} // namespace weir
