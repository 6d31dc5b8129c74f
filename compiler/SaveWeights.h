//===- SaveWeights.h - What `--save-weights` writes -----------------------===//

#pragma once

#include "compiler/Dialects/Weir/Quantization.h"

namespace weir {

/// Writes one safetensors file that a module loads with no rounding to do.
Status saveWeights(const BoundWeights &weights, const std::string &path);

} // namespace weir
