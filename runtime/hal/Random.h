//===- Random.h - Seeded choices for the `stress` option ------------------===//

#pragma once

#include <cstdint>
#include <random>

namespace weir::hal {

/// Not thread-safe.
class Random {
public:
  /// Close seeds are spread out, or else their first choices would be alike.
  explicit Random(uint64_t seed) : engine((seed + 1) * 0x9E3779B97F4A7C15U) {}

  /// `bound` is from 1 to 2^32.
  uint64_t below(uint64_t bound) { return (engine() >> 32U) * bound >> 32U; }

private:
  /// Knuth's MMIX generator. Only its high bits are good.
  std::linear_congruential_engine<uint64_t, 6364136223846793005U,
                                  1442695040888963407U, 0>
      engine;
};

} // namespace weir::hal
