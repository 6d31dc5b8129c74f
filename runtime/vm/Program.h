//===- Program.h - A function, made ready to call -------------------------===//

#pragma once

#include "runtime/io/TensorType.h"
#include "runtime/vm/Arena.h"
#include "runtime/vm/BufferPool.h"
#include "runtime/vm/Phases.h"

namespace weir::vm {

/// All that the calls of one function share, worked out once. Immutable.
/// A binding table holds the inputs, the outputs and the globals of one lane
/// after another, and then the blocks of the arenas.
struct Program {
  struct Port {
    Ref<const io::TensorType> type;
    /// Null unless the module is sharded.
    Ref<const collectives::Sharding> sharding;
    /// These three are for lane 0.
    uint64_t sizeBytes = 0;
    uint32_t device = 0;
    /// An output that has a donor shares that input's slot.
    uint32_t slot = 0;
    /// For a donated input and its output, each other's index. Otherwise -1.
    int32_t donation = -1;
    /// For an input, whether only its own device's partitions touch it.
    bool isLocal = true;
  };

  /// A buffer that every call needs: a block of an arena, or a fresh output.
  struct Allocation {
    uint32_t slot;
    uint32_t device;
    BufferPool::Request request;
  };

  /// From instruction `from` on, nothing that `output` waits for can be
  /// submitted again.
  struct Settlement {
    uint32_t from;
    uint32_t output;
  };

  /// Records the commands of the function at `index`. `kernels` has an entry
  /// for each logical device, and `globals` all of each lane in turn. The
  /// module and those must outlive the result.
  static Result<Program> create(const Module &module, uint32_t index,
                                std::span<const Kernels> kernels,
                                Cliques &cliques, const hal::Bindings &globals);

  /// Where a lane's range lies in a binding table.
  hal::Range locate(const schema::Range &range, uint32_t lane) const;
  uint32_t slotOf(const Port &port, uint32_t lane) const {
    return lane * slotsPerLane + port.slot;
  }
  /// As in `input 2 ('x') of 'main'`.
  std::string describeInput(size_t index) const;

  const schema::Function *function = nullptr;
  /// The function's, in its module.
  uint32_t index = 0;
  uint32_t laneCount = 1, slotsPerLane = 0, firstGlobalSlot = 0;
  bool hasLoop = false;
  std::vector<Port> inputs, outputs;
  /// For each logical device.
  std::vector<Arena> arenas;
  std::vector<Allocation> allocations;
  /// A table with only the globals and the empty arenas filled in. It does not
  /// own the globals, so copying it for a call touches none of their counts.
  hal::Bindings bindings;
  /// For each partition.
  std::vector<std::vector<Phase>> phases;
  /// For each partition, what errors call it.
  std::vector<std::string> labels;
  /// One for each output, by rising `from`.
  std::vector<Settlement> settlements;
};

} // namespace weir::vm
