//===- Plan.h - What a module's functions will do, gathered for printing --===//

#pragma once

#include "runtime/io/TensorType.h"
#include "runtime/vm/module/Module.h"

namespace weir::inspect {

/// An input or an output.
struct Port {
  std::string name;
  io::TensorType type;
  uint32_t device = 0;
  /// For a donated input, its output; for that output, the input.
  std::optional<uint32_t> sharedWith;
  std::optional<collectives::Sharding> sharding;
};

struct TransferPlan {
  uint32_t from = 0, to = 0;
  uint64_t bytes = 0;
  std::string location;
};

struct CollectivePlan {
  std::string_view kind;
  /// Of its result, on one device.
  uint64_t bytes = 0;
  uint32_t groupSize = 0;
  std::string location, reason;
};

struct PartitionPlan {
  uint32_t id = 0, device = 0;
  std::vector<uint32_t> waits;
  /// For an earlier iteration's values, or for memory to come free.
  std::vector<uint32_t> extraWaits;
  bool isInLoop = false;
  /// Commands belong to a target, so these are the first target's.
  uint64_t dispatches = 0, copies = 0;
  /// Each source line once, in order of first use.
  std::vector<std::string> locations;
  std::vector<TransferPlan> transfers;
  std::vector<CollectivePlan> collectives;
};

struct FunctionPlan {
  std::string name;
  std::vector<Port> inputs, outputs;
  /// For each device.
  std::vector<uint64_t> temporaryBytes, peakBytes;
  /// In a sharded module, all those of one device after another.
  std::vector<PartitionPlan> partitions;
};

/// Sizes are those of the hungriest target.
struct Plan {
  explicit Plan(const vm::Module &module);

  uint32_t formatVersion = 0, deviceCount = 0;
  bool isSharded = false;
  std::vector<std::string> targets;
  /// For each device: the weights and constants, as they are after loading.
  std::vector<uint64_t> weightBytes;
  std::vector<FunctionPlan> functions;
};

} // namespace weir::inspect
