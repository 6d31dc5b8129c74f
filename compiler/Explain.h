//===- Explain.h - What `--explain` prints --------------------------------===//

#pragma once

#include "compiler/Codegen/Target.h"
#include "compiler/Dialects/Weir/Quantization.h"

namespace weir {

/// Prints a line for each dispatch of `target`, whose kernels are emitted.
void explain(const codegen::Target &target, raw_ostream &stream);

/// A line for each weight, if any may be quantized: its format, and why.
void explain(const BoundWeights &weights, raw_ostream &stream);

} // namespace weir
