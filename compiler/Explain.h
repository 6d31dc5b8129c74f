//===- Explain.h - What `--explain` prints --------------------------------===//

#pragma once

#include "compiler/Codegen/Target.h"

namespace weir {

/// Prints a line for each dispatch of `target`, whose kernels are emitted.
void explain(const codegen::Target &target, raw_ostream &stream);

} // namespace weir
