//===- Values.h - Arrays for `--input random` and `--expect` --------------===//

#pragma once

#include "runtime/io/TensorType.h"

namespace weir::run {

/// Floats between -1 and 1, or else zeros and ones, which suit masks, indices
/// and counts alike.
Result<io::HostTensor> makeRandom(const io::TensorType &type, uint64_t seed);

/// A float may be off by `absolute + relative * |expected|`. Integers, NaNs and
/// infinities must be equal.
struct Tolerance {
  double relative = 1e-4, absolute = 1e-4;
};

/// How many elements differ, and which first; or nothing if none does.
std::string compare(std::span<const std::byte> found,
                    const io::HostTensor &expected, const Tolerance &tolerance);

} // namespace weir::run
