//===- ModuleSizes.h - The memory that a well-formed module needs ---------===//

#pragma once

#include "runtime/schema/Module_generated.h"

#include <vector>

namespace weir::io {

/// The size of a type, or of one of its tiles.
uint64_t sizeBytes(const schema::TensorType &type,
                   const schema::Sharding *sharding = nullptr);

/// What one call of a function needs on each logical device: the globals, its
/// inputs and outputs, and one arena. The sizes are for `target`, or else the
/// maximum over all targets.
std::vector<uint64_t> peakBytes(const schema::Module &module, uint32_t function,
                                const schema::Target *target = nullptr);

} // namespace weir::io
