//===- Passes.h - Passes that keep weights narrow -------------------------===//
// `weir.dequantize` is made after partitioning, on each device's shard. Until
// then a narrow weight is a float tensor like any other, and is sharded as one.

#pragma once

#include "compiler/Dialects/Weir/Quantization.h"
#include "mlir/IR/BuiltinOps.h"

namespace weir::simplifier {

/// `rules` are the values of `--quantize`.
LogicalResult quantize(ModuleOp module, ArrayRef<std::string> rules,
                       BoundWeights &weights);
LogicalResult liftGathers(ModuleOp module);
LogicalResult mergeGroups(ModuleOp module);
LogicalResult raiseDequantize(ModuleOp module);

} // namespace weir::simplifier
