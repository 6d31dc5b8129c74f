//===- CallSetup.cpp - Gives a call its memory and its tensors ------------===//

#include "runtime/vm/Call.h"
#include "runtime/vm/Globals.h"
#include "runtime/vm/Scheduler.h"

#include <algorithm>
#include <numeric>

namespace weir::vm {
namespace {

bool isReached(const hal::TimePoint &point) {
  return !point.timeline || point.timeline->hasReached(point.value);
}

} // namespace

// Every call runs these two, so they are here, where speed comes before size.

Tensor::Tensor(Ref<const io::TensorType> type,
               Ref<const collectives::Sharding> sharding,
               std::span<const Ref<hal::Buffer>> buffers, hal::TimePoint ready)
    : tensorType(std::move(type)), tiles(std::move(sharding)),
      ready(std::move(ready)) {
  for (const Ref<hal::Buffer> &buffer : buffers) {
    shards.push_back({&buffer->device(), buffer});
    bufferBytes = std::min(bufferBytes, buffer->sizeBytes());
  }
  while (firstLocalShard + 1 < shards.size() &&
         shards[firstLocalShard].device->isRemote())
    ++firstLocalShard;
}

void Tensor::addUser(User user) const {
  std::erase_if(users, [](const User &earlier) {
    return earlier.finished.timeline->hasReached(earlier.finished.value);
  });
  users.push_back(std::move(user));
}

Call::Frame::Frame(Ref<const Instance> owner, const Program &program,
                   hal::TimePoint finished)
    : instance(std::move(owner)), bindings(program.bindings),
      finished(std::move(finished)) {
  instance->devices().scheduler().addFrame();
}

Call::Frame::~Frame() {
  if (auto interests = inputInterests.lock())
    interests->clear();
  // First, so that whoever is woken finds the buffers back in their pools.
  bindings.clear();
  moves.clear();
  instance->devices().scheduler().removeFrame();
  finished.timeline->signal(finished.value);
}

Call::Call(const Instance &instance, const Program &program, Ref<Trace> trace)
    : program(program), function(*program.function),
      cancellationsAtStart(instance.cancellationCount()),
      trace(std::move(trace)), inputWaits(program.inputs.size()),
      outputTimelines(program.outputs.size()), replicas(program.replicaCount),
      registers(replicas.size() * function.register_count()),
      latestOnQueue(2 * program.arenas.size()),
      latestOfPartition(replicas.size() * program.phases.size()) {
  std::iota(replicas.begin(), replicas.end(), 0);
}

bool Call::isInPlace(const DeviceSet &devices, const Tensor &tensor,
                     const Program::Port &port) const {
  if (!tensor.hasSharding(port.sharding.get()) ||
      tensor.bufferBytes < port.sizeBytes)
    return false;
  for (uint32_t replica : replicas)
    if (tensor.shards[replica].device !=
        devices[port.device + replica].device.get())
      return false;
  if (port.donation < 0)
    return true;
  std::scoped_lock lock(Tensor::mutex());
  return !tensor.isShared();
}

Status Call::allocate(Instance &instance, std::span<Tensor *const> inputs,
                      std::span<const int64_t> sizes,
                      BufferPool::Pressure pressure) {
  const DeviceSet &devices = instance.devices();
  size_t queueCount = latestOnQueue.size();
  timelines = std::make_unique<hal::Timeline[]>(queueCount + 1);
  auto made = std::make_shared<Frame>(instance.shared_from_this(), program,
                                      pointOn(queueCount, 1));
  for (const Program::Allocation &allocation : program.allocations) {
    WEIR_ASSIGN(
        made->bindings[allocation.slot],
        devices[allocation.device].pool->take(allocation.request, pressure));
  }
  if (!sizes.empty())
    made->sizes.assign(sizes.begin(), sizes.end());
  for (uint32_t slot : program.sizeTableSlots)
    WEIR_TRY(fillSizeTable(*made->bindings[slot], &function, sizes));
  for (uint32_t i = 0; i < inputs.size(); ++i)
    if (!isInPlace(devices, *inputs[i], program.inputs[i]))
      WEIR_TRY(addMove(instance, *inputs[i], i, pressure, *made));
  if (devices.communicator())
    shareFailures(devices.communicator(), timelines, queueCount);
  frame = std::move(made);
  return {};
}

/// Allocates the port's buffers and the scratch. `takeInput` binds the sources.
[[gnu::cold]] Status Call::addMove(Instance &instance, const Tensor &tensor,
                                   uint32_t input,
                                   BufferPool::Pressure pressure,
                                   Frame &made) const {
  const DeviceSet &devices = instance.devices();
  const Program::Port &port = program.inputs[input];
  WEIR_ASSIGN(auto plan, instance.getMovePlan(program, input, tensor));
  Move &move = made.moves.emplace_back(
      Move{input, std::move(plan), hal::Bindings(tensor.shards.size())});
  auto take = [&](uint32_t device, uint64_t sizeBytes) -> Status {
    BufferPool::Request request = port.request();
    request.sizeBytes = sizeBytes;
    WEIR_ASSIGN(move.bindings.emplace_back(),
                devices[device].pool->take(request, pressure));
    return {};
  };
  for (uint32_t replica : replicas) {
    WEIR_TRY(take(port.device + replica, port.sizeBytes));
    made.bindings[program.slotOf(port, replica)] = move.bindings.back();
  }
  for (auto [device, sizeBytes] : move.plan->reshard.scratch)
    WEIR_TRY(take(device, sizeBytes));
  return {};
}

Result<std::vector<std::unique_ptr<Tensor>>>
Call::bindTensors(std::span<Tensor *const> inputs) {
  for (uint32_t i = 0; i < inputs.size(); ++i)
    if (Status status = takeInput(inputs, i); !status.ok())
      return status.withContext(describeInput(function, i));
  std::vector<std::unique_ptr<Tensor>> outputs(program.outputs.size());
  for (uint32_t i = 0; i < outputs.size(); ++i)
    outputs[i] = makeOutput(inputs, i);
  trackInterest(inputs, outputs);
  if (program.usesCliques)
    turn = takeTurn(frame->instance->devices(), frame->finished);
  if (trace) {
    trace->finished = frame->finished;
    trace->sizes = frame->sizes;
  }

  // Nothing can fail from here on.
  for (size_t i = 0; i < inputs.size(); ++i)
    if (program.inputs[i].donation >= 0) {
      inputs[i]->isConsumed = true;
      for (Tensor::Shard &shard : inputs[i]->shards)
        shard.buffer = nullptr;
    }
  return outputs;
}

/// Makes the interest in each output, which keeps up that in the inputs.
void Call::trackInterest(std::span<Tensor *const> inputs,
                         std::span<const std::unique_ptr<Tensor>> outputs) {
  Ref<std::vector<Interest>> inInputs;
  for (const Tensor *input : inputs) {
    if (isReached(input->ready))
      continue;
    if (!inInputs)
      inInputs = std::make_shared<std::vector<Interest>>();
    inInputs->push_back(input->interest);
  }
  // Only a loop, here or in a call that makes an input, asks about interest.
  if (!inInputs && !program.hasLoop)
    return;
  frame->inputInterests = inInputs;
  if (frame->instance->devices().communicator())
    frame->remoteInterest = inInputs;
  outputInterests.reserve(outputs.size());
  for (const std::unique_ptr<Tensor> &output : outputs) {
    output->interest = std::make_shared<Interest>(inInputs);
    outputInterests.push_back(output->interest);
  }
}

Status Call::takeInput(std::span<Tensor *const> inputs, uint32_t index) {
  const Program::Port &port = program.inputs[index];
  const Tensor &tensor = *inputs[index];
  WEIR_TRY(tensor.checkNotConsumed());
  if (!tensor.users.empty() &&
      tensor.users.back().finished.timeline == frame->finished.timeline)
    WEIR_TRY(checkRepeatedInput(inputs, index));

  if (!isReached(tensor.ready))
    inputWaits[index].push_back(tensor.ready);
  hal::Bindings &bindings = frame->bindings;
  bool needsCopy = bindings[port.slot] != nullptr;
  if (port.donation >= 0 && tensor.isShared() && !needsCopy)
    return makeError(ErrorCode::InvalidArgument,
                     "another thread made a view of the tensor while it was "
                     "being donated");
  if (needsCopy) {
    Move &move =
        *std::ranges::lower_bound(frame->moves, index, {}, &Move::input);
    for (size_t i = 0; i < tensor.shards.size(); ++i) {
      move.bindings[i] = tensor.shards[i].buffer;
      BufferPool::expectBack(move.bindings[i], frame->finished);
    }
  } else {
    for (uint32_t replica : replicas)
      bindings[program.slotOf(port, replica)] = tensor.shards[replica].buffer;
  }
  if (port.donation >= 0 && !needsCopy)
    for (const Tensor::User &user : tensor.users)
      if (!(user.isLocal && port.isLocal) && !isReached(user.finished))
        inputWaits[index].push_back(user.finished);
  tensor.addUser({frame->finished, port.isLocal && !needsCopy});
  return {};
}

Status Call::checkRepeatedInput(std::span<Tensor *const> inputs,
                                uint32_t index) const {
  size_t first = std::ranges::find(inputs, inputs[index]) - inputs.begin();
  if (program.inputs[first].donation < 0 && program.inputs[index].donation < 0)
    return {};
  return makeError(ErrorCode::InvalidArgument, "the same tensor is also input ",
                   first, ", but a donated tensor can be passed only once");
}

std::unique_ptr<Tensor> Call::makeOutput(std::span<Tensor *const> inputs,
                                         uint32_t index) {
  const Program::Port &port = program.outputs[index];
  std::span<const Ref<hal::Buffer>> buffers(&frame->bindings[port.slot], 1);
  hal::Bindings shards;
  if (port.sharding) {
    for (uint32_t replica : replicas)
      shards.push_back(frame->bindings[program.slotOf(port, replica)]);
    buffers = shards;
  }
  auto ready = std::make_shared<hal::Timeline>();
  outputTimelines[index] = ready;
  Ref<const io::TensorType> type = port.type;
  if (port.extents)
    type = std::make_shared<const io::TensorType>(getTrueType(
        *function.outputs()->Get(index)->type(), port.extents, frame->sizes));
  auto output =
      std::make_unique<Tensor>(std::move(type), port.sharding, buffers,
                               hal::TimePoint{std::move(ready), 1});
  // A donor's earlier users, which this call may not wait for, still count.
  // The last user is this call, which is done with an output once it is ready.
  if (port.donation >= 0 &&
      inputs[port.donation]->shards[0].buffer == buffers[0]) {
    const std::vector<Tensor::User> &users = inputs[port.donation]->users;
    output->users.assign(users.begin(), users.end() - 1);
  }
  return output;
}

} // namespace weir::vm
