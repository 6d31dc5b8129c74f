//===- Fingerprint.h - Recognise computations that are written alike ------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

namespace weir {

using Fingerprint = SmallVector<uintptr_t, 64>;

/// Equal for two ops exactly when they, and the ops inside them, differ only in
/// their locations, in which outside values they use, and in the attribute
/// `ignored`. A fingerprint holds addresses, so its sort order varies from run
/// to run.
Fingerprint getFingerprint(Operation *op, StringRef ignored = {});

} // namespace weir
