//===- Plan.h - What a module's functions will do, gathered for printing --===//

#pragma once

#include "runtime/io/TensorType.h"
#include "runtime/vm/module/Module.h"
#include "runtime/vm/module/Sizes.h"

namespace weir::inspect {

/// An input or an output.
struct Port {
  std::string name;
  /// The capacity, if there are `extents`.
  io::TensorType type;
  /// The type with the formula of each axis that varies.
  std::string typeName;
  std::vector<const schema::Extent *> extents;
  uint32_t device = 0;
  /// For a donated input, its output; for that output, the input.
  std::optional<uint32_t> sharedWith;
  std::optional<collectives::Sharding> sharding;
  /// The piece of state that the port reads or writes, or empty.
  std::string state;
};

struct TransferPlan {
  uint32_t from = 0, to = 0;
  uint64_t bytes = 0;
  std::string location;
};

struct CollectivePlan {
  std::string_view kind;
  /// The size of the result on one device.
  uint64_t bytes = 0;
  uint32_t groupSize = 0;
  std::string location, reason;
};

struct PartitionPlan {
  uint32_t id = 0, device = 0;
  std::vector<uint32_t> waits;
  /// Waits for an earlier iteration's values, for memory to become free, or for
  /// the start or the end of work on the Transfer queue.
  std::vector<uint32_t> extraWaits;
  bool onTransferQueue = false;
  bool isInLoop = false;
  /// The product of the trip counts of the counted loops around the partition.
  uint64_t runCount = 1;
  /// Commands belong to a target, so these counts are the first target's.
  uint64_t dispatches = 0, copies = 0;
  /// What the dispatches compute, and what they and the copies read and write.
  /// Nothing if the module is too old to say.
  std::optional<uint64_t> operations = 0, bytes = 0;
  /// Each source line once, in order of first use.
  std::vector<std::string> locations;
  std::vector<TransferPlan> transfers;
  std::vector<CollectivePlan> collectives;
};

/// The work of one call, on all devices together.
struct CallTotals {
  uint64_t dispatches = 0, transfers = 0, collectives = 0;
  /// As in `PartitionPlan`.
  std::optional<uint64_t> operations = 0, bytes = 0;
  /// Whether the host branches on data. The totals then count every branch
  /// once, and one iteration of every loop whose trip count is unknown.
  bool dependsOnData = false;
};

struct TargetPlan {
  std::string name;
  uint64_t kernelCount = 0, imageBytes = 0;
};

struct FunctionPlan {
  std::string name;
  std::vector<Port> inputs, outputs;
  std::vector<const schema::Dimension *> dimensions;
  std::vector<std::string> constraints;
  /// The arena, and the peak memory of a call, on each device.
  std::vector<uint64_t> temporaryBytes, peakBytes;
  /// A sharded module has the partitions of one replica after another.
  std::vector<PartitionPlan> partitions;
  CallTotals totals;
};

/// A size on a device is the largest over all targets.
struct Plan {
  explicit Plan(const vm::Module &module);

  uint32_t formatVersion = 0, deviceCount = 0;
  bool isSharded = false;
  uint64_t fileBytes = 0;
  std::vector<TargetPlan> targets;
  /// The tensors that the weights files must hold, and their total size there.
  uint64_t weightCount = 0, parameterCount = 0, checkpointBytes = 0;
  /// For each device: the weights and constants, as they are after loading.
  std::vector<uint64_t> weightBytes;
  std::vector<FunctionPlan> functions;
};

} // namespace weir::inspect
