//===- Program.h - A function, made ready to call -------------------------===//

#pragma once

#include "runtime/io/TensorType.h"
#include "runtime/vm/Arena.h"
#include "runtime/vm/BufferPool.h"
#include "runtime/vm/Phases.h"
#include "runtime/vm/module/Loops.h"
#include "runtime/vm/module/Sizes.h"

namespace weir::vm {

/// Runs of a loop's iterations that are each one submission (Batches.cpp).
struct Batches {
  struct Batch {
    /// The number of iterations.
    int64_t count = 0;
    /// The steps of each replica, or for a while loop of each of `flags`.
    std::vector<std::vector<hal::Step>> steps;
  };

  Loop loop;
  uint32_t device = 0;
  /// By falling count. The small ones are for the end of a counted loop, or the
  /// beginning of a while loop.
  std::vector<Batch> choices;
  /// Where a while loop's batches, in turn, leave a copy of its flag.
  std::array<hal::Range, 2> flags;
};

/// All that the calls of one function share, worked out once. Immutable.
/// A binding table holds the inputs, the outputs and the globals of one replica
/// after another, and then the blocks of the arenas, and any mailboxes.
struct Program {
  struct Port {
    /// The capacity, if there are `extents`.
    Ref<const io::TensorType> type;
    /// Null unless the port's size varies.
    const Extents *extents = nullptr;
    /// Null unless the module is sharded.
    Ref<const collectives::Sharding> sharding;
    /// `sizeBytes`, `device` and `slot` are those of replica 0.
    uint64_t sizeBytes = 0;
    uint32_t device = 0;
    /// An output that has a donor shares that input's slot.
    uint32_t slot = 0;
    /// For a donated input, the index of its output, and the reverse. Otherwise
    /// -1.
    int32_t donation = -1;
    /// For an input, whether only its own device's compute queue touches it.
    bool isLocal = true;

    BufferPool::Request request() const {
      return {BufferPool::Use::Tensor, sizeBytes, extents != nullptr};
    }
  };

  /// A buffer that every call needs: a block of an arena, a fresh output, or a
  /// table of sizes.
  struct Allocation {
    uint32_t slot;
    uint32_t device;
    BufferPool::Request request;
  };

  /// From instruction `pc` on, no partition that `output` waits for can be
  /// submitted again, so the call can publish the output: tie its timeline to
  /// those waits.
  struct PublishPoint {
    uint32_t pc;
    uint32_t output;
  };

  /// Records the commands of the function at `index`. `kernels` has an entry
  /// for each logical device, and `globals` holds one replica's globals after
  /// another. The module, the kernels and the globals must outlive the result.
  static Result<Program> create(const Module &module, uint32_t index,
                                std::span<const Kernels> kernels,
                                Cliques &cliques, const hal::Bindings &globals);

  /// Where a replica's range lies in a binding table.
  hal::Range locate(const schema::Range &range, uint32_t replica) const;
  uint32_t slotOf(const Port &port, uint32_t replica) const {
    return replica * slotsPerReplica + port.slot;
  }
  /// The number of the queue on which a replica runs `partition`, as
  /// `DeviceSet::queue` takes it.
  uint32_t queueOf(const schema::Partition &partition, uint32_t replica) const {
    return 2 * (partition.device() + replica) +
           static_cast<uint32_t>(partition.queue());
  }

  const schema::Function *function = nullptr;
  /// The function's index in its module.
  uint32_t index = 0;
  uint32_t replicaCount = 1, slotsPerReplica = 0, firstGlobalSlot = 0;
  bool hasSizes = false, hasLoop = false, usesCliques = false;
  std::vector<Port> inputs, outputs;
  /// The arena of each logical device.
  std::vector<Arena> arenas;
  std::vector<Allocation> allocations;
  /// The slots in which a call has its own copy of a global that `holds_sizes`.
  std::vector<uint32_t> sizeTableSlots;
  /// A table with only the globals, empty arenas and mailboxes filled in. It
  /// does not own the globals, so copying it for a call changes no reference
  /// count of theirs.
  hal::Bindings bindings;
  /// The phases of each partition.
  std::vector<std::vector<Phase>> phases;
  /// For each instruction, null unless it is the `pc` of a loop with batches.
  /// Empty if no loop has any.
  std::vector<std::unique_ptr<const Batches>> batchesAt;
  /// The name of each partition in error messages.
  std::vector<std::string> labels;
  /// One point for each output, by rising `pc`.
  std::vector<PublishPoint> publishPoints;
};

/// Records batches for the loops that gain from them.
Status addBatches(Program &program, std::span<const Kernels> kernels);

} // namespace weir::vm
