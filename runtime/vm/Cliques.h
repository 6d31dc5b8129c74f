//===- Cliques.h - Collectives that a driver does itself ------------------===//

#pragma once

#include "runtime/hal/Clique.h"
#include "runtime/vm/DeviceSet.h"

namespace weir::vm {

/// Forms each group's clique when it is first needed. All processes must make
/// the same calls.
class Cliques {
public:
  explicit Cliques(const DeviceSet &devices) : devices(devices) {}

  using ToRange =
      std::function<hal::Range(const schema::Range &, uint32_t replica)>;

  /// Each replica's step, which is null for another process's. Returns none
  /// unless a driver's library can run the collective for every group in
  /// `list`.
  Result<std::vector<Ref<const hal::Collective>>>
  plan(const schema::Collective &collective, std::span<const int16_t> list,
       const ToRange &toRange);

  const DeviceSet &devices;

private:
  /// Groups of `size`, one after another, and their cliques if they have any.
  struct Grouping {
    std::vector<int16_t> members;
    size_t size;
    std::vector<Ref<hal::Clique>> cliques;
  };
  Result<const Grouping *> find(Grouping wanted);

  std::vector<Grouping> formed;
};

/// Two cliques on the same GPUs deadlock unless all ranks use them in one
/// order. A `Quorum` sees to that within a set of devices. Among sets, a call
/// with cliques first waits for the points that this returns: the ends of the
/// other sets' earlier calls. `finished` is the end of this call.
/// The caller must hold `Tensor::mutex()`, which puts all calls in one order.
std::vector<hal::TimePoint> takeTurn(const DeviceSet &devices,
                                     const hal::TimePoint &finished);

} // namespace weir::vm
