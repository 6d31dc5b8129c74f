//===- CostModel.h - What work costs on a machine -------------------------===//
// Sharding, stages and run order count work, and divide by `Machine`'s rates.
// Tiling scores candidates by their padding and loads, and `Machine`'s sizes.

#pragma once

#include "compiler/Cost/Machine.h"
#include "mlir/IR/Operation.h"

#include <random>

namespace weir {

struct Cost {
  /// A multiply-add counts as two operations, and any elementwise op as one.
  double operations = 0;
  /// Read from, or written to, the device's own memory.
  double memoryBytes = 0;
  /// Received from other devices.
  double linkBytes = 0;
  double launches = 0;

  Cost &operator+=(const Cost &other);

  /// A roofline: arithmetic and memory overlap; links and launches do not.
  double getSeconds(const Machine &machine) const;
};

/// The least that a core op or a dispatch costs: its arithmetic as written, and
/// each byte that it needs moved once. Other ops cost what their regions do, a
/// counted loop for every trip.
Cost getCost(mlir::Operation *op);

/// The share of `machine`'s cores that `workgroups` leave idle.
double getIdleShare(const Machine &machine, int64_t workgroups);

/// The first of `candidates` that costs least. An invalid one costs infinity.
/// Under stress, calls with different `salt` choose independently.
template <typename Range, typename GetCost>
auto chooseCheapest(const Machine &machine, const Range &candidates,
                    GetCost getCost, uint64_t salt = 0) {
  std::mt19937_64 random(machine.stressSeed.value_or(0) * 1001 + salt);
  auto costs = llvm::map_to_vector(candidates, [&](const auto &candidate) {
    double cost = getCost(candidate);
    return machine.stressSeed && std::isfinite(cost) ? 1.0 * random() : cost;
  });
  return *std::next(std::begin(candidates),
                    llvm::min_element(costs) - costs.begin());
}

} // namespace weir
