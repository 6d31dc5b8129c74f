//===- Call.cpp - Runs a call's bytecode ----------------------------------===//
// An instruction that cannot go on leaves `pc` where it is, and is run again
// when the call is resumed.
//
// The replicas of a sharded module run in lock step. Where they take different
// paths, those at the lowest instruction go first, so that they meet again
// after a branch or a loop, and no submission ever waits for a later one.

#include "runtime/vm/Call.h"

#include "runtime/base/Exit.h"
#include "runtime/hal/Join.h"
#include "runtime/vm/Scheduler.h"

#include <algorithm>

namespace weir::vm {
namespace {

using schema::Opcode;

/// A loop runs at most this many submissions ahead of a queue.
constexpr uint64_t kMaxBacklog = 64, kMaxBatchBacklog = 16;
/// Most of a short while loop's batch would be skipped. So the loop goes one
/// iteration at a time up to the first number, and in small batches up to the
/// second.
constexpr int64_t kSingleIterations = 3, kSmallBatchIterations = 32;

/// The first of `points` that is not settled, unless one before it has failed.
Result<Call::Pause> findUnreached(std::span<const hal::TimePoint> points) {
  for (const hal::TimePoint &point : points) {
    std::optional<Status> outcome = point.poll();
    if (!outcome)
      return point;
    WEIR_TRY(*outcome);
  }
  return Call::Pause();
}

} // namespace

Call::Pause Call::run() {
  Result<Pause> pause = interpret();
  if (!pause.ok()) {
    fail(pause.status());
    return Pause();
  }
  if (*pause) {
    // Until its turn, a call has not moved the inputs that outputs take over.
    if (turn.empty())
      publishOutputs(pc);
    return *std::move(pause);
  }
  // An output may be a donated input that no submission waits for. The frame
  // stays until that is ready, or the call that makes it would be abandoned.
  for (const Program::Port &output : program.outputs) {
    if (output.donation < 0)
      continue;
    for (const auto &[timeline, value] : inputWaits[output.donation])
      if (!timeline->hasReached(value))
        timeline->whenSettled(value,
                              [timeline, held = frame](const Status &) mutable {
                                held = nullptr;
                              });
  }
  // Whoever wakes on the last output should find the frame free already, or
  // its next call would allocate another.
  Ref<const Instance> programOwner = frame->instance;
  frame = nullptr;
  publishOutputs(UINT32_MAX);
  return Pause();
}

void Call::fail(const Status &cause) {
  // The outputs come first, so that no symptom can overtake the cause.
  for (const std::weak_ptr<hal::Timeline> &output : outputTimelines)
    if (Ref<hal::Timeline> timeline = output.lock())
      timeline->fail(cause);
  for (size_t queue = 0; queue < latestOnQueue.size(); ++queue)
    timelines[queue].fail(cause);
  if (quorum)
    std::exchange(quorum, nullptr)->refuse(cause);
  frame = nullptr;
}

hal::Queue &Call::latestQueue() const {
  return frame->instance->devices().queue(latestQueueNumber);
}

Result<Call::Pause> Call::interpret() {
  if (Result<Pause> pause = findUnreached(turn); !pause.ok() || *pause)
    return pause;
  turn.clear();
  for (; submittedMoves < frame->moves.size(); ++submittedMoves)
    WEIR_TRY(submitMove(frame->moves[submittedMoves]));
  while (true) {
    const schema::Instruction &instruction = *function.code()->Get(pc);
    uint32_t a = instruction.a(), next = pc + 1;
    switch (instruction.opcode()) {
    case Opcode::Return:
      replicas.clear();
      if (!rejoin())
        return Pause();
      continue;
    case Opcode::Submit:
      WEIR_TRY(submitPartition(a));
      break;
    case Opcode::Read:
      if (const Batches *batches = findBatches();
          batches && guarded.iterations >= kSingleIterations)
        return runGuardedBatch(*batches);
      if (Result<Pause> pause = read(instruction); !pause.ok() || *pause)
        return pause;
      if (findBatches())
        guarded.iterations = registerOf(0, a) ? guarded.iterations + 1 : 0;
      break;
    case Opcode::Set:
      for (uint32_t replica : replicas)
        registerOf(replica, a) = instruction.value();
      break;
    case Opcode::SetSize:
      for (uint32_t replica : replicas)
        registerOf(replica, a) = std::max<int64_t>(
            std::min(frame->sizes[instruction.b()], instruction.value()), 0);
      break;
    case Opcode::Add: // Wraps around.
      if (const Batches *batches = findBatches())
        if (const Batches::Batch *batch = chooseCountedBatch(*batches))
          return runCountedBatch(*batches, *batch);
      for (uint32_t replica : replicas)
        __builtin_add_overflow(registerOf(replica, a), instruction.value(),
                               &registerOf(replica, a));
      break;
    case Opcode::Jump:
      next = instruction.b();
      break;
    case Opcode::JumpIfEqual:
      next = branch(instruction);
      break;
    }
    if (next <= pc)
      return jumpBack(next, kMaxBacklog);
    pc = next;
    rejoin();
  }
}

/// Returns the lower of the branch's two targets that a replica takes, and
/// parks the replicas that take the other.
uint32_t Call::branch(const schema::Instruction &instruction) {
  auto getNext = [&](uint32_t replica) {
    return registerOf(replica, instruction.a()) == instruction.value()
               ? instruction.b()
               : pc + 1;
  };
  uint32_t lowest = UINT32_MAX;
  for (uint32_t replica : replicas)
    lowest = std::min(lowest, getNext(replica));
  for (uint32_t replica : replicas)
    if (getNext(replica) != lowest)
      parked.push_back({getNext(replica), replica});
  std::erase_if(replicas,
                [&](uint32_t replica) { return getNext(replica) != lowest; });
  return lowest;
}

/// Moves to the lowest instruction that a replica is at. False if all have
/// ended.
bool Call::rejoin() {
  if (parked.empty())
    return !replicas.empty();
  for (uint32_t replica : replicas)
    parked.push_back({pc, replica});
  pc = std::ranges::min(parked, {}, &ParkedReplica::pc).pc;
  replicas.clear();
  for (auto [at, replica] : parked)
    if (at == pc)
      replicas.insert(std::ranges::lower_bound(replicas, replica), replica);
  std::erase_if(parked, [&](ParkedReplica each) { return each.pc == pc; });
  return true;
}

Result<Call::Pause> Call::read(const schema::Instruction &instruction) {
  const schema::Read &read = *function.reads()->Get(instruction.b());
  const schema::Range &range = *read.range();
  auto readers =
      std::span(replicas).first(read.is_per_device() ? replicas.size() : 1);
  waits.clear();
  for (uint32_t replica : readers)
    awaitPartitions(*read.waits(), replica);
  if (range.space() == schema::Space::Input)
    awaitInput(range.index());
  if (Result<Pause> pause = findUnreached(waits); !pause.ok() || *pause)
    return pause;
  if (frame->instance->devices().communicator())
    return readAcrossProcesses(instruction, readers);
  // A boolean fills only the low byte.
  int32_t value = 0;
  for (uint32_t replica : replicas) {
    if (replica <= readers.back()) {
      auto [slot, offset, size] = program.locate(range, replica);
      WEIR_TRY(frame->bindings[slot]->download(
          offset, std::as_writable_bytes(std::span(&value, 1)).first(size)));
    }
    registerOf(replica, instruction.a()) = value;
  }
  return Pause();
}

Result<Call::Pause>
Call::readAcrossProcesses(const schema::Instruction &instruction,
                          std::span<const uint32_t> readers) {
  if (!scalars) {
    const schema::Range &range =
        *function.reads()->Get(instruction.b())->range();
    std::vector<hal::Range> ranges;
    for (uint32_t replica : readers)
      ranges.push_back(program.locate(range, replica));
    WEIR_ASSIGN(scalars, ScalarExchange::start(
                             *frame->instance->devices().communicator(),
                             frame->bindings, ranges));
  }
  if (auto pause = findUnreached(scalars->arrivals()); !pause.ok() || *pause)
    return pause;
  for (size_t i = 0; i < replicas.size(); ++i)
    registerOf(replicas[i], instruction.a()) =
        (*scalars)[std::min(i, readers.size() - 1)];
  scalars.reset();
  return Pause();
}

Result<Call::Pause> Call::jumpBack(uint32_t target, uint64_t maxBacklog) {
  if (frame->instance->cancellationCount() != cancellationsAtStart)
    return makeError(ErrorCode::Cancelled, "the call of '",
                     function.name()->string_view(), "' was cancelled");
  // Other processes may want the results, even if nobody here does.
  if (const auto &communicator = frame->instance->devices().communicator()) {
    WEIR_TRY(communicator->status());
  } else if (!hasInterestedHolder() || isDrainingAtExit()) {
    abandonOutputs();
    return Pause();
  }
  for (size_t queue = 0; queue < latestOnQueue.size(); ++queue) {
    uint64_t latest = latestOnQueue[queue];
    if (latest <= maxBacklog)
      continue;
    std::optional<Status> outcome = timelines[queue].poll(latest - maxBacklog);
    if (!outcome) // Waiting for half the backlog saves a wake-up on each trip.
      return pointOn(queue, latest - maxBacklog / 2);
    WEIR_TRY(*outcome);
  }
  pc = target;
  return hal::TimePoint();
}

/// A trace has a run for each partition, so a traced call uses no batches.
const Batches *Call::findBatches() const {
  return trace || program.batchesAt.empty() ? nullptr
                                            : program.batchesAt[pc].get();
}

/// The batch that fits the iterations which every replica has left, if any.
const Batches::Batch *Call::chooseCountedBatch(const Batches &batches) {
  uint32_t counter = function.code()->Get(pc)->a();
  int64_t done = registerOf(replicas[0], counter);
  for (uint32_t replica : replicas)
    if (registerOf(replica, counter) != done)
      return nullptr;
  // This iteration is not yet in the counter.
  int64_t left = batches.loop.varies ? done : batches.loop.count - done;
  for (const Batches::Batch &batch : batches.choices)
    if (batch.count < left)
      return &batch;
  return nullptr;
}

Result<Call::Pause> Call::runCountedBatch(const Batches &batches,
                                          const Batches::Batch &batch) {
  const schema::Instruction &add = *function.code()->Get(pc);
  for (uint32_t replica : replicas) {
    WEIR_TRY(submitBatch(batches, replica, batch.steps[replica]));
    registerOf(replica, add.a()) += batch.count * add.value();
  }
  return jumpBack(pc, kMaxBatchBacklog);
}

/// Keeps two batches queued, so that the device runs the second while the host
/// reads the flag of the first.
Result<Call::Pause> Call::runGuardedBatch(const Batches &batches) {
  for (; guarded.submitted < guarded.tested + 2; ++guarded.submitted) {
    const Batches::Batch &batch =
        batches.choices[guarded.iterations < kSmallBatchIterations ? 1 : 0];
    WEIR_TRY(submitBatch(batches, 0, batch.steps[guarded.submitted % 2]));
    guarded.iterations += batch.count;
  }
  hal::TimePoint first =
      pointOn(latestQueueNumber, latestOnQueue[latestQueueNumber] - 1);
  if (Result<Pause> pause = findUnreached({&first, 1}); !pause.ok() || *pause)
    return pause;
  const hal::Range &range = batches.flags[guarded.tested++ % 2];
  std::byte flag{};
  WEIR_TRY(frame->bindings[range.slot]->download(range.offset, {&flag, 1}));
  if (flag != std::byte{})
    return jumpBack(pc, kMaxBacklog);
  guarded = {};
  registerOf(0, function.code()->Get(pc)->a()) = 0;
  pc = batches.loop.exit;
  return hal::TimePoint();
}

Status Call::submitBatch(const Batches &batches, uint32_t replica,
                         const std::vector<hal::Step> &steps) {
  const std::vector<uint32_t> &partitions = batches.loop.partitions;
  uint32_t queue = 2 * (batches.device + replica);
  waits.clear();
  WEIR_TRY(submit(queue, {.steps = {frame, &steps},
                          .label = program.labels[partitions[0]]}));
  for (uint32_t partition : partitions)
    latestOf(replica, partition) = latestOnQueue[queue];
  return {};
}

/// Whether anyone could see the results that are still to be submitted.
bool Call::hasInterestedHolder() const {
  for (size_t i = publishedCount; i < program.publishPoints.size(); ++i)
    if (!outputInterests[program.publishPoints[i].output].expired())
      return true;
  return false;
}

/// Fails the results that are still to be submitted, which ends the later calls
/// that wait for them.
void Call::abandonOutputs() {
  for (size_t i = publishedCount; i < program.publishPoints.size(); ++i)
    if (auto ready = outputTimelines[program.publishPoints[i].output].lock())
      ready->fail(makeError(ErrorCode::Cancelled,
                            "the call was abandoned, as its results were "
                            "released or the process is exiting"));
}

// A move is rare, and costs more than its code does, so that is kept small.
[[gnu::cold]] Status Call::submitMove(const Move &move) {
  const DeviceSet &devices = frame->instance->devices();
  const collectives::Reshard &reshard = move.plan->reshard;
  std::vector<hal::TimePoint> ready = std::exchange(inputWaits[move.input], {});
  std::vector<hal::TimePoint> packed;
  auto submitWork = [&](const collectives::Reshard::Work &work,
                        std::vector<hal::TimePoint> &ends) -> Status {
    waits = ready;
    for (uint32_t pack : work.waits)
      waits.push_back(packed[pack]);
    uint32_t queue = 2 * work.device;
    if (!work.steps.empty() || !devices[work.device].device->isRemote())
      WEIR_TRY(submit(queue, {.steps = {frame, &work.steps},
                              .bindings = {frame, &move.bindings},
                              .label = "moving an input"}));
    ends.push_back(pointOn(queue, latestOnQueue[queue]));
    return {};
  };
  for (const collectives::Reshard::Work &pack : reshard.packs)
    WEIR_TRY(submitWork(pack, packed));
  // Only local devices touch what arrives, so no replica waits for a proxy.
  std::vector<hal::TimePoint> sent;
  for (const collectives::Reshard::Work &fill : reshard.fills)
    WEIR_TRY(submitWork(fill, devices[fill.device].device->isRemote()
                                  ? sent
                                  : inputWaits[move.input]));
  return {};
}

Status Call::checkGroupsConverged(uint32_t partition) const {
  const schema::Module &module = frame->instance->module().metadata();
  auto isActive = [&](uint32_t replica) {
    return std::ranges::binary_search(replicas, replica);
  };
  for (const schema::Step *step :
       *function.partitions()->Get(partition)->steps()) {
    const schema::Collective *collective = step->collective();
    if (!collective)
      continue;
    auto list = getDeviceList(module, collective->devices());
    bool permutes = collective->kind() == schema::CollectiveKind::Permute;
    for (uint32_t i = 0; i < list.size(); ++i) {
      if (list[i] < 0)
        continue;
      uint32_t one = list[i],
               other = permutes ? i : list[i - i % collective->group_size()];
      if (isActive(one) != isActive(other))
        return makeError(
            ErrorCode::InvalidArgument, "device ", isActive(one) ? one : other,
            " reached a collective in ", program.labels[partition],
            ", but device ", isActive(one) ? other : one,
            " took another path; the members of a group must take the same "
            "branches, and repeat loops as often");
    }
  }
  return {};
}

Status Call::submitPartition(uint32_t index) {
  if (replicas.size() < program.replicaCount)
    WEIR_TRY(checkGroupsConverged(index));
  for (const Phase &phase : program.phases[index])
    WEIR_TRY(submitPhase(index, phase));
  return {};
}

Status Call::submitPhase(uint32_t index, const Phase &phase) {
  const schema::Partition &partition = *function.partitions()->Get(index);
  const DeviceSet &devices = frame->instance->devices();
  bool isFirst = &phase == program.phases[index].data();
  if (!isFirst)
    previousPhase = latestOnQueue;
  auto isMember = [&](uint32_t replica) {
    return phase.usesCliques && !devices[replica].device->isRemote();
  };
  hal::TimePoint &latestQuorum = devices.scheduler().latestQuorum;
  if (phase.usesCliques)
    quorum = std::make_shared<hal::Quorum>(
        std::ranges::count_if(replicas, isMember), latestQuorum);
  for (uint32_t replica : replicas) {
    const Phase::Part &part = phase.parts[replica];
    uint32_t queue = program.queueOf(partition, replica);
    waits.clear();
    if (isFirst) {
      awaitPartitions(*partition.waits(), replica, queue);
      awaitPartitions(*partition.extra_waits(), replica, queue);
      for (uint32_t input : *partition.inputs())
        awaitInput(input);
    }
    for (uint32_t peer : part.peers) {
      uint32_t other = program.queueOf(partition, peer);
      waits.push_back(pointOn(other, previousPhase[other]));
    }
    WEIR_TRY(
        submit(queue, {.steps = phase.hasSizes ? cutToSizes(partition, part)
                                               : Steps(frame, &part.steps),
                       .timings = traceTimings(
                           {index, partition.device() + replica, part.origins}),
                       .label = program.labels[index],
                       .quorum = isMember(replica) ? quorum : nullptr}));
    latestOf(replica, index) = latestOnQueue[queue];
    // Only a quorum in which a member votes waits for the one before.
    if (isMember(replica))
      latestQuorum = quorum->launched();
  }
  quorum = nullptr;
  return {};
}

/// A copy of the steps, in which transfers and collectives move only the bytes
/// that are live in this call.
Call::Steps Call::cutToSizes(const schema::Partition &partition,
                             const Phase::Part &part) const {
  // The steps go first, since the frame keeps their instance alive.
  struct Copy {
    Ref<Frame> frame;
    std::vector<hal::Step> steps;
  };
  auto copy = std::make_shared<Copy>(frame, part.steps);
  for (size_t i = 0; hal::Step &step : copy->steps) {
    const schema::Step &origin = *partition.steps()->Get(part.origins[i++]);
    if (auto *transfer = std::get_if<hal::Transfer>(&step)) {
      transfer->source.size = transfer->destination.size =
          getLiveBytes(origin, transfer->source.size, frame->sizes);
    } else if (auto *whole = std::get_if<Ref<const hal::Collective>>(&step)) {
      auto cut = std::make_shared<hal::Collective>(**whole);
      cut->liveBytes = getLiveBytes(origin, cut->liveBytes, frame->sizes);
      *whole = std::move(cut);
    }
  }
  return {copy, &copy->steps};
}

Status Call::submit(uint32_t queue, hal::Submission submission) {
  latestQueueNumber = queue;
  submission.waits = waits;
  if (!submission.bindings)
    submission.bindings = {frame, &frame->bindings};
  submission.signal = pointOn(queue, ++latestOnQueue[queue]);
  return latestQueue().submit(submission);
}

Ref<std::vector<hal::Timing>> Call::traceTimings(Trace::Submission submission) {
  if (!trace)
    return nullptr;
  if (trace->submissions.size() == Trace::kMaxSubmissions) {
    ++trace->droppedCount;
    return nullptr;
  }
  trace->submissions.push_back(std::move(submission));
  return {trace, &trace->submissions.back().timings};
}

void Call::publishOutputs(uint32_t reachedPc) {
  for (; publishedCount < program.publishPoints.size(); ++publishedCount) {
    auto [from, index] = program.publishPoints[publishedCount];
    if (from > reachedPc)
      return;
    Ref<hal::Timeline> ready = outputTimelines[index].lock();
    if (!ready)
      continue;
    waits.clear();
    for (uint32_t replica = 0; replica < program.replicaCount; ++replica)
      awaitPartitions(*function.outputs()->Get(index)->waits(), replica);
    if (int32_t donor = program.outputs[index].donation; donor >= 0)
      awaitInput(donor);
    hal::join(waits, std::move(ready));
  }
}

void Call::awaitPartitions(const flatbuffers::Vector<uint32_t> &partitions,
                           uint32_t replica,
                           std::optional<uint32_t> exceptOnQueue) {
  for (uint32_t index : partitions) {
    uint32_t queue =
        program.queueOf(*function.partitions()->Get(index), replica);
    uint64_t value = latestOf(replica, index);
    if (queue != exceptOnQueue && !timelines[queue].hasReached(value))
      waits.push_back(pointOn(queue, value));
  }
}

void Call::awaitInput(uint32_t index) {
  for (const hal::TimePoint &point : inputWaits[index])
    if (!point.timeline->hasReached(point.value))
      waits.push_back(point);
}

} // namespace weir::vm
