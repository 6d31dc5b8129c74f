//===- Call.h - One call of a function, and the machine that runs it ------===//

#pragma once

#include "runtime/collectives/Reshard.h"
#include "runtime/vm/Distributed.h"
#include "runtime/vm/Instance.h"

namespace weir::vm {

/// How to bring an input from one layout to its port's.
struct MovePlan {
  static Result<Ref<const MovePlan>> create(const DeviceSet &devices,
                                            const Tensor &tensor,
                                            const Program &program,
                                            const Program::Port &port);
  bool suits(const Tensor &tensor) const;

  std::vector<int64_t> shape;
  Ref<const collectives::Sharding> sharding;
  std::vector<std::weak_ptr<const hal::Device>> devices;
  collectives::Reshard reshard;
  /// These keep the scratch buffers in their pools.
  std::vector<BufferPool::Reservation> reservations;
};

/// A call lives until it has submitted all of its work. What that work needs
/// lives on in its frame, and in the timelines of its outputs.
/// Threading: one thread at a time, which the `Scheduler` ensures.
class Call {
public:
  /// What a call must wait for before it goes on, if anything.
  using Pause = std::optional<hal::TimePoint>;

  Call(const Instance &instance, const Program &program, Ref<Trace> trace);

  // Setting up, in this order (CallSetup.cpp). An error changes no tensor.

  /// Allocates the frame, with all the memory that the call needs. On error it
  /// holds none.
  Status allocate(Instance &instance, std::span<Tensor *const> inputs,
                  std::span<const int64_t> sizes,
                  BufferPool::Pressure pressure);
  /// Binds the inputs, consumes the donated ones, and creates the output
  /// tensors. The caller must hold `Tensor::mutex()`.
  Result<std::vector<std::unique_ptr<Tensor>>>
  bindTensors(std::span<Tensor *const> inputs);

  // Running (Call.cpp).

  /// Runs the bytecode, and returns nothing if it has ended. At a back edge or
  /// a wait, returns a point; run the call again once that point is settled.
  Pause run();
  /// Ends the call: all of its outputs that are not yet ready get `cause`.
  void fail(const Status &cause);
  /// The queue that the call submitted to last. Valid only until the call has
  /// ended.
  hal::Queue &latestQueue() const;

private:
  using Steps = Ref<const std::vector<hal::Step>>;

  /// An input that comes from other devices or another sharding, that is
  /// donated while others read it, or whose buffer is below its port's
  /// capacity.
  struct Move {
    uint32_t input;
    Ref<const MovePlan> plan;
    hal::Bindings bindings;
  };

  /// The memory of a call in flight. The call's submissions share the frame, so
  /// it is freed as the last of them ends, whether that ran, failed or was
  /// skipped.
  struct Frame {
    Frame(Ref<const Instance> instance, const Program &program,
          hal::TimePoint finished);
    Frame(const Frame &) = delete;
    Frame &operator=(const Frame &) = delete;
    ~Frame();

    Ref<const Instance> instance;
    hal::Bindings bindings;
    /// The value of each of the function's `sizes`.
    std::vector<int64_t> sizes;
    /// By rising input.
    std::vector<Move> moves;
    hal::TimePoint finished;
    /// The call's `Interest` in the inputs that were not ready. The outputs'
    /// interests own the list. The frame's destructor empties it, so that a
    /// chain of calls builds up no chain of references.
    std::weak_ptr<std::vector<Interest>> inputInterests;
    /// A further owner of `inputInterests`, if other processes may want the
    /// outputs.
    Interest remoteInterest;
  };

  /// A replica that has jumped ahead to `pc`, and waits there for the others.
  struct ParkedReplica {
    uint32_t pc;
    uint32_t replica;
  };

  bool isInPlace(const DeviceSet &devices, const Tensor &tensor,
                 const Program::Port &port) const;
  Status addMove(Instance &instance, const Tensor &tensor, uint32_t input,
                 BufferPool::Pressure pressure, Frame &made) const;

  Status takeInput(std::span<Tensor *const> inputs, uint32_t index);
  Status checkRepeatedInput(std::span<Tensor *const> inputs,
                            uint32_t index) const;
  std::unique_ptr<Tensor> makeOutput(std::span<Tensor *const> inputs,
                                     uint32_t index);
  void trackInterest(std::span<Tensor *const> inputs,
                     std::span<const std::unique_ptr<Tensor>> outputs);

  Result<Pause> interpret();
  Result<Pause> read(const schema::Instruction &instruction);
  Result<Pause> readAcrossProcesses(const schema::Instruction &instruction,
                                    std::span<const uint32_t> readers);
  uint32_t branch(const schema::Instruction &instruction);
  bool rejoin();
  Result<Pause> jumpBack(uint32_t target, uint64_t maxBacklog);
  const Batches *findBatches() const;
  const Batches::Batch *chooseCountedBatch(const Batches &batches);
  Result<Pause> runCountedBatch(const Batches &batches,
                                const Batches::Batch &batch);
  Result<Pause> runGuardedBatch(const Batches &batches);
  Status submitBatch(const Batches &batches, uint32_t replica,
                     const std::vector<hal::Step> &steps);
  Status submitMove(const Move &move);
  Status checkGroupsConverged(uint32_t partition) const;
  Status submitPartition(uint32_t index);
  Status submitPhase(uint32_t index, const Phase &phase);
  Steps cutToSizes(const schema::Partition &partition,
                   const Phase::Part &part) const;
  /// Fills in the submission's waits and signal, and by default its bindings.
  Status submit(uint32_t queue, hal::Submission submission);
  Ref<std::vector<hal::Timing>> traceTimings(Trace::Submission submission);
  void publishOutputs(uint32_t reachedPc);
  bool hasInterestedHolder() const;
  void abandonOutputs();

  /// These two append to `waits` the points that have not been reached yet.
  void awaitPartitions(const flatbuffers::Vector<uint32_t> &partitions,
                       uint32_t replica,
                       std::optional<uint32_t> exceptOnQueue = std::nullopt);
  void awaitInput(uint32_t index);

  int64_t &registerOf(uint32_t replica, uint32_t index) {
    return registers[size_t{replica} * function.register_count() + index];
  }
  uint64_t &latestOf(uint32_t replica, uint32_t partition) {
    return latestOfPartition[replica * program.phases.size() + partition];
  }
  hal::TimePoint pointOn(size_t timeline, uint64_t value) const {
    return {{timelines, &timelines[timeline]}, value};
  }

  const Program &program;
  const schema::Function &function;
  const uint64_t cancellationsAtStart;
  Ref<Trace> trace;
  /// Null once the call has ended. `program` is valid only while the frame
  /// lives.
  Ref<Frame> frame;
  /// A timeline for each queue, which counts the call's submissions to it, and
  /// a last one for the frame's end. No other call shares them, so a failure
  /// stays within this call.
  Ref<hal::Timeline[]> timelines;

  /// For each input, what must be reached before it is touched.
  std::vector<std::vector<hal::TimePoint>> inputWaits;
  size_t submittedMoves = 0;
  /// What `takeTurn` returned, until it has been reached.
  std::vector<hal::TimePoint> turn;
  /// An output's timeline and interest expire when nothing could wait for the
  /// output any more.
  std::vector<std::weak_ptr<hal::Timeline>> outputTimelines;
  std::vector<Interest::weak_type> outputInterests;
  /// How many of `program.publishPoints` have been published.
  size_t publishedCount = 0;

  uint32_t pc = 0;
  /// The active replicas, which are at `pc`, in rising order. No parked replica
  /// is at a lower instruction.
  std::vector<uint32_t> replicas;
  std::vector<ParkedReplica> parked;
  std::vector<int64_t> registers;
  /// For the while loop with batches that the call is in: how many iterations
  /// and batches it has submitted, and how many batches it has seen end.
  struct {
    int64_t iterations = 0;
    uint64_t submitted = 0, tested = 0;
  } guarded;
  /// The value of its queue's timeline that ends the latest submission, for
  /// each queue and for each replica's partitions. Zero if there has been
  /// none.
  std::vector<uint64_t> latestOnQueue, latestOfPartition;
  /// `latestOnQueue`, as it was before the phase that is being submitted.
  std::vector<uint64_t> previousPhase;
  /// Set while a phase that uses cliques is being submitted.
  Ref<hal::Quorum> quorum;
  /// Set while a read waits for the scalars of other processes.
  std::optional<ScalarExchange> scalars;
  uint32_t latestQueueNumber = 0;
  std::vector<hal::TimePoint> waits;
};

} // namespace weir::vm
