//===- Dequantize.h - The steps of `raise-dequantize` ---------------------===//

#pragma once

#include "compiler/Dialects/Weir/Dequantize.h"
#include "compiler/Dialects/Weir/Quantization.h"
#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {

/// On a dynamic slice that takes a device's shard out of the whole blocks that
/// cover it. Its operand is finite.
inline constexpr StringLiteral kWithinBlocksAttr = "weir.within_blocks";

/// The wide `weight`, or a device's shard of it, from its words and scales.
Value readQuantized(ImplicitLocOpBuilder &b, WeightOp weight,
                    const Quantization &quantization);

void addDequantizeRewrites(Rewrites &rewrites);

} // namespace weir::simplifier
