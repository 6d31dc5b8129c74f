#include "runtime/vm/Tensor.h"

#include "runtime/hal/Remote.h"
#include "runtime/vm/Scheduler.h"

#include <cstring>

namespace weir::vm {

Status checkSize(const io::TensorType &type, uint64_t found) {
  WEIR_ASSIGN(uint64_t expected, type.sizeBytes());
  if (found == expected)
    return {};
  return makeError(ErrorCode::InvalidArgument, "found ", found,
                   " bytes, expected ", expected, " for ", type.str());
}

namespace {

std::mutex tensorMutex;
[[maybe_unused]] const int kRegistered = holdAcrossFork<tensorMutex>();

/// Reaches a point when it goes out of scope, however that happens.
struct SignalOnExit {
  hal::TimePoint point{std::make_shared<hal::Timeline>(), 1};
  ~SignalOnExit() { point.timeline->signal(point.value); }
};

Result<Ref<hal::Buffer>> takeBuffer(const DeviceSet &devices, size_t device,
                                    uint64_t sizeBytes) {
  return devices.scheduler().takeBuffer(devices, device,
                                        {BufferPool::Use::Tensor, sizeBytes});
}

} // namespace

Result<std::unique_ptr<Tensor>>
Tensor::create(const DeviceSet &devices, size_t device, io::TensorType type,
               std::span<const std::byte> bytes) {
  WEIR_TRY(checkSize(type, bytes.size()));
  WEIR_ASSIGN(Ref<hal::Buffer> buffer,
              takeBuffer(devices, device, bytes.size()));
  WEIR_TRY(buffer->upload(0, bytes));
  return std::make_unique<Tensor>(
      std::make_shared<const io::TensorType>(std::move(type)), nullptr,
      std::span(&buffer, 1), hal::TimePoint());
}

Result<std::unique_ptr<Tensor>>
Tensor::createSharded(const DeviceSet &devices, io::TensorType type,
                      collectives::Sharding sharding, const Fill &fill) {
  WEIR_TRY(sharding.check(type.shape.size()));
  WEIR_TRY(type.sizeBytes().status());
  uint64_t tileBytes = *sharding.tileType(type).sizeBytes();
  hal::Bindings buffers(devices.size());
  for (size_t device = 0; device < buffers.size(); ++device) {
    WEIR_ASSIGN(buffers[device], takeBuffer(devices, device, tileBytes));
  }
  auto tensor = std::make_unique<Tensor>(
      std::make_shared<const io::TensorType>(std::move(type)),
      std::make_shared<const collectives::Sharding>(std::move(sharding)),
      buffers, hal::TimePoint());
  for (uint32_t device = 0; device < buffers.size(); ++device)
    if (!devices[device].device->isRemote())
      WEIR_TRY(fill(*tensor, device, *buffers[device]));
  return tensor;
}

Result<std::unique_ptr<Tensor>> Tensor::borrow(hal::Device &device,
                                               io::TensorType type,
                                               std::span<const std::byte> bytes,
                                               Ref<const void> lender) {
  WEIR_TRY(checkSize(type, bytes.size()));
  auto address = reinterpret_cast<uintptr_t>(bytes.data());
  if (bytes.empty() || address % io::elementBytes(type.element) != 0)
    return nullptr;
  Ref<hal::Buffer> buffer = device.borrow(bytes, std::move(lender));
  if (!buffer)
    return nullptr;
  auto tensor = std::make_unique<Tensor>(
      std::make_shared<const io::TensorType>(std::move(type)), nullptr,
      std::span(&buffer, 1), hal::TimePoint());
  tensor->isShared = true;
  return tensor;
}

Tensor::Tensor(Ref<const io::TensorType> type,
               Ref<const collectives::Sharding> sharding,
               std::span<const Ref<hal::Buffer>> buffers, hal::TimePoint ready)
    : tensorType(std::move(type)), tiles(std::move(sharding)),
      ready(std::move(ready)) {
  for (const Ref<hal::Buffer> &buffer : buffers)
    shards.push_back({&buffer->device(), buffer});
  while (firstLocalShard + 1 < shards.size() &&
         shards[firstLocalShard].device->isRemote())
    ++firstLocalShard;
}

Status Tensor::wait(std::chrono::nanoseconds timeout) const {
  WEIR_TRY(checkNotConsumed());
  return ready.wait(timeout);
}

Status Tensor::withShards(
    const std::function<Status(std::span<const Shard>)> &use) const {
  WEIR_TRY(wait());
  // Another thread may donate the tensor while it is being copied.
  SignalOnExit finished;
  std::vector<Shard> held;
  {
    std::scoped_lock lock(mutex());
    WEIR_TRY(checkNotConsumed());
    addUser({finished.point});
    held = shards;
  }
  return use(held);
}

Status Tensor::assemble(uint32_t start, const Download &download,
                        std::span<std::byte> bytes) const {
  return withShards([&](std::span<const Shard> held) -> Status {
    std::vector<uint32_t> holders = {0};
    if (tiles)
      holders = tiles->findHolders(start);
    if (holders.size() == 1)
      return download(*held[holders[0]].buffer, bytes);
    auto whole = collectives::Sharding::whole(type().shape.size());
    std::vector<std::byte> staged(bytes.empty() ? 0
                                                : held[0].buffer->sizeBytes());
    for (uint32_t tile = 0; tile < holders.size(); ++tile) {
      WEIR_TRY(download(*held[holders[tile]].buffer, staged));
      if (!bytes.empty())
        WEIR_TRY(collectives::forEachRun(
            type(), {*tiles, tile}, {whole, 0}, [&](collectives::Run run) {
              std::memcpy(&bytes[run.to], &staged[run.from], run.sizeBytes);
              return Status();
            }));
    }
    return {};
  });
}

Status Tensor::read(std::span<std::byte> bytes) const {
  WEIR_TRY(checkSize(type(), bytes.size()));
  auto download = [](const hal::Buffer &buffer, std::span<std::byte> tile) {
    return buffer.download(0, tile);
  };
  return assemble(firstLocalShard, download, bytes);
}

Status Tensor::gather(hal::Communicator &communicator, uint32_t receiver,
                      std::span<std::byte> bytes) const {
  if (receiver == hal::kEveryProcess || receiver == communicator.process())
    WEIR_TRY(checkSize(type(), bytes.size()));
  else
    bytes = {};
  auto download = [&](const hal::Buffer &buffer, std::span<std::byte> tile) {
    return hal::downloadTogether(communicator, buffer, receiver, tile);
  };
  return assemble(0, download, bytes);
}

Status Tensor::readShard(size_t device, std::span<std::byte> bytes) const {
  if (!tiles)
    return makeError(ErrorCode::InvalidArgument, "this ", type().str(),
                     " tensor is not sharded; read it whole");
  if (device >= shards.size())
    return makeError(ErrorCode::InvalidArgument, "found device index ", device,
                     ", expected one below ", shards.size());
  WEIR_TRY(checkSize(tiles->tileType(type()), bytes.size()));
  return withShards([&](std::span<const Shard> held) {
    return held[device].buffer->download(0, bytes);
  });
}

Result<Ref<const std::byte>> Tensor::share() const {
  WEIR_TRY(wait());
  std::scoped_lock lock(mutex());
  WEIR_TRY(checkNotConsumed());
  const Ref<hal::Buffer> &buffer = shards.front().buffer;
  if (tiles || !buffer->hostAddress())
    return nullptr;
  isShared = true;
  return Ref<const std::byte>(buffer, buffer->hostAddress());
}

Status Tensor::whenSettled(hal::Timeline::Callback callback) const {
  WEIR_TRY(checkNotConsumed());
  if (!ready.timeline) {
    callback(Status());
    return {};
  }
  // The callback holds the timeline and the interest, or the call would abandon
  // the result.
  ready.timeline->whenSettled(
      ready.value, [held = ready.timeline, interest = interest,
                    callback = std::move(callback)](const Status &outcome) {
        callback(outcome);
      });
  return {};
}

Status Tensor::checkReadableHere() const {
  if (!origin.isInherited())
    return {};
  WEIR_TRY(checkNotConsumed());
  if (ready.timeline && !ready.timeline->hasReached(ready.value))
    return origin.check("a tensor that was not ready");
  for (const Shard &shard : shards)
    if (shard.device->isRemote() || shard.device->info().driver != "cpu")
      return origin.check(concat("a tensor on ", shard.device->info().name));
  return {};
}

std::mutex &Tensor::mutex() { return tensorMutex; }

void Tensor::addUser(User user) const {
  std::erase_if(users, [](const User &earlier) {
    return earlier.finished.timeline->hasReached(earlier.finished.value);
  });
  users.push_back(std::move(user));
}

Status Tensor::checkNotConsumed() const {
  if (!isConsumed)
    return {};
  return makeError(ErrorCode::InvalidArgument, "this ", type().str(),
                   " tensor was donated to a call, which consumed it; use "
                   "that call's result instead");
}

} // namespace weir::vm
