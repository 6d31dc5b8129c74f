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

/// The position of the cost that `chooseCheapest` takes.
size_t findCheapest(const Machine &machine, llvm::ArrayRef<double> costs,
                    uint64_t salt);

/// The first of `candidates` that costs least. An invalid one costs infinity.
/// Under stress, calls with different `salt` choose independently. A call with
/// no salt is a main choice, in which `WEIR_CONFIG_RANK=N` skips the N
/// cheapest.
template <typename Range, typename GetCost>
auto chooseCheapest(const Machine &machine, const Range &candidates,
                    GetCost getCost, uint64_t salt = 0) {
  auto costs = llvm::map_to_vector(
      candidates, [&](const auto &one) -> double { return getCost(one); });
  return *std::next(std::begin(candidates), findCheapest(machine, costs, salt));
}

} // namespace weir
