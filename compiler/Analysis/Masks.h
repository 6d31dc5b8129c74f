//===- Masks.h - Masks that the op after them could apply -----------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Weir/Extents.h"

namespace weir {

/// The extents of the mask that gives `tensor`, if it fills with zeros.
std::optional<Extents> matchZeroMask(Value tensor);

/// Whether both operands are masked with zeros, alike, and only along K.
bool hasZeroPadding(stablehlo::DotGeneralOp op);

/// For a reduce or a reduce_window: the extents past which masks fill its
/// inputs with its initial values, if only along dimensions that it combines.
std::optional<Extents> getMaskedExtents(Operation *op);

} // namespace weir
