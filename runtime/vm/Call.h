//===- Call.h - One call of a function, and the machine that runs it ------===//

#pragma once

#include "runtime/vm/Distributed.h"
#include "runtime/vm/Instance.h"

namespace weir::vm {

/// A call lives until it has submitted all of its work. What that work needs
/// lives on in its frame, and in the timelines of its outputs.
/// Threading: one thread at a time, as the `Scheduler` arranges.
class Call {
public:
  /// What a call must wait for before it goes on, if anything.
  using Pause = std::optional<hal::TimePoint>;

  Call(const Instance &instance, const Program &program, Ref<Trace> trace);

  // Setting up, in this order (CallSetup.cpp). An error changes no tensor.

  /// Makes the frame, with all the memory that the call needs, or nothing.
  Status allocate(Instance &instance, std::span<Tensor *const> inputs,
                  BufferPool::Pressure pressure);
  /// Takes the inputs, and gives the outputs. Needs `Tensor::mutex()`.
  Result<std::vector<std::unique_ptr<Tensor>>>
  exchange(std::span<Tensor *const> inputs);

  // Running (Call.cpp).

  /// Runs the bytecode to its end, which gives nothing, or else to a back edge
  /// or a wait. Run it again once the point that it gives has been settled.
  Pause run();
  /// Ends the call: all of its outputs that are not yet ready get `cause`.
  void fail(const Status &cause);
  /// The queue that it submitted to last. Only before it has ended.
  hal::Queue &latestQueue() const;

private:
  /// The memory of a call in flight. Its submissions share it, so it is freed
  /// as the last of them ends, whether that ran, failed or was skipped.
  struct Frame {
    Frame(Ref<const Instance> instance, const Program &program,
          hal::TimePoint finished);
    Frame(const Frame &) = delete;
    Frame &operator=(const Frame &) = delete;
    ~Frame();

    Ref<const Instance> instance;
    hal::Bindings bindings;
    hal::TimePoint finished;
    /// The interest in the inputs that were not ready. The interest in the
    /// outputs owns it, and the frame empties it, so that no chain builds up.
    std::weak_ptr<std::vector<Interest>> inputInterests;
    /// Owns it too if other processes may want the outputs.
    Interest remoteInterest;
  };

  /// What brings an input from other devices, or from another sharding.
  struct Copy {
    uint32_t input;
    /// For each lane.
    std::vector<std::vector<hal::Step>> steps;
  };

  /// Lanes that have jumped ahead of the others, and wait there for them.
  struct Parked {
    uint32_t pc;
    uint32_t lane;
  };

  Copy planCopy(const Tensor &tensor, uint32_t input);

  Status takeInput(std::span<Tensor *const> inputs, uint32_t index);
  Status checkRepeatedInput(std::span<Tensor *const> inputs,
                            uint32_t index) const;
  std::unique_ptr<Tensor> makeOutput(std::span<Tensor *const> inputs,
                                     uint32_t index);
  void trackInterest(std::span<Tensor *const> inputs,
                     std::span<const std::unique_ptr<Tensor>> outputs);

  Result<Pause> interpret();
  Result<Pause> read(const schema::Instruction &instruction);
  Result<Pause> readTogether(const schema::Instruction &instruction,
                             std::span<const uint32_t> readers);
  uint32_t branch(const schema::Instruction &instruction);
  bool rejoin();
  Result<Pause> jumpBack(uint32_t target);
  Status submitCopies();
  Status checkPeersAreHere(uint32_t partition) const;
  Status submitPartition(uint32_t index);
  Status submit(uint32_t device, Ref<const std::vector<hal::Step>> steps,
                Ref<std::vector<hal::Timing>> timings = nullptr,
                std::string_view label = {});
  Ref<std::vector<hal::Timing>> traceTimings(Trace::Submission submission);
  void publishOutputs(uint32_t reachedPc);
  bool isWanted() const;
  void abandonOutputs();

  /// These add to `waits` what has not been reached yet.
  void awaitPartitions(const flatbuffers::Vector<uint32_t> &partitions,
                       uint32_t lane,
                       std::optional<uint32_t> exceptOnDevice = std::nullopt);
  void awaitInput(uint32_t index);

  int64_t &registerOf(uint32_t lane, uint32_t index) {
    return registers[size_t{lane} * function.register_count() + index];
  }
  uint64_t &latestOf(uint32_t lane, uint32_t partition) {
    return latestOfPartition[lane * program.phases.size() + partition];
  }
  hal::TimePoint pointOn(size_t timeline, uint64_t value) const {
    return {{timelines, &timelines[timeline]}, value};
  }

  const Program &program;
  const schema::Function &function;
  const uint64_t cancellationsAtStart;
  Ref<Trace> trace;
  /// Null once the call has ended. `program` lives only as long as this does.
  Ref<Frame> frame;
  /// One for each device, which counts the call's submissions to it, and then
  /// the frame's. They are the call's own, so its failure spoils no other.
  Ref<hal::Timeline[]> timelines;

  /// For each input, what must be reached before it is touched.
  std::vector<std::vector<hal::TimePoint>> inputWaits;
  std::vector<Copy> copies;
  /// These expire when nothing is left that could wait for them.
  std::vector<std::weak_ptr<hal::Timeline>> outputTimelines;
  std::vector<Interest::weak_type> outputInterests;
  /// How many of `program.settlements` have been tied to their waits.
  size_t publishedCount = 0;

  uint32_t pc = 0;
  /// Those at `pc`, in rising order. No other lane is at a lower one.
  std::vector<uint32_t> lanes;
  std::vector<Parked> parked;
  std::vector<int64_t> registers;
  /// The value of its device's timeline that ends the latest submission, for
  /// each device and for each lane's partitions. Zero if there has been none.
  std::vector<uint64_t> latestOnDevice, latestOfPartition;
  /// `latestOnDevice`, as it was before the phase that is being submitted.
  std::vector<uint64_t> previousPhase;
  /// While a read waits for other processes.
  std::optional<ScalarExchange> scalars;
  uint32_t latestDevice = 0;
  std::vector<hal::TimePoint> waits;
};

} // namespace weir::vm
