//===- Cliques.h - Collectives that a driver does itself ------------------===//

#pragma once

#include "runtime/hal/Clique.h"
#include "runtime/vm/DeviceSet.h"

#include <map>

namespace weir::vm {

/// Forms each group's clique when it is first needed. All processes must make
/// the same calls.
class Cliques {
public:
  explicit Cliques(const DeviceSet &devices) : devices(devices) {}

  /// A collective of one group, and the members that are in this process.
  struct Part {
    Ref<const hal::Collective> collective;
    std::vector<uint32_t> replicas;
  };
  using ToRange =
      std::function<hal::Range(const schema::Range &, uint32_t replica)>;

  /// Returns nothing unless a driver's library can run the collective for every
  /// group in `list`.
  Result<std::optional<std::vector<Part>>>
  plan(const schema::Collective &collective, std::span<const int16_t> list,
       const ToRange &toRange);

  const DeviceSet &devices;

private:
  using Group = std::vector<uint32_t>;
  Result<std::optional<Ref<hal::Clique>>> find(const Group &group);

  std::map<Group, std::optional<Ref<hal::Clique>>> formed;
};

} // namespace weir::vm
