//===- Patterns.h - The rewrites that `simplify` applies ------------------===//

#pragma once

#include "compiler/Analysis/OpKinds.h"
#include "mlir/IR/PatternMatch.h"

namespace weir::simplifier {

void addViewPatterns(RewritePatternSet &patterns);
void addElementwisePatterns(RewritePatternSet &patterns);
void addConvolutionPatterns(RewritePatternSet &patterns);

using Rewrite = LogicalResult (*)(Operation *, PatternRewriter &);
/// Adds rewrites that are offered every op.
void addForAnyOp(RewritePatternSet &patterns, ArrayRef<Rewrite> rewrites);

Value createSplat(OpBuilder &builder, Location loc, RankedTensorType type,
                  Attribute element);

} // namespace weir::simplifier
