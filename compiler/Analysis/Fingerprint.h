//===- Fingerprint.h - Recognise computations that are written alike ------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

#include <vector>

namespace weir {

using Fingerprint = std::vector<uintptr_t>;

/// Equal for two ops exactly when they, and the ops inside them, differ only in
/// their locations, in which outside values they use, and in the attribute
/// `ignored`. It holds addresses, so its order means nothing.
Fingerprint getFingerprint(Operation *op, StringRef ignored = {});

} // namespace weir
