#include "runtime/vm/Tensor.h"

#include "runtime/hal/Join.h"
#include "runtime/hal/Remote.h"
#include "runtime/vm/Scheduler.h"

#include <algorithm>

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

/// The deleter of a view's buffer, which outlasts the views.
struct ViewOwner {
  Ref<hal::Buffer> buffer;
  void operator()(hal::Buffer *) { buffer = nullptr; }
};

} // namespace

Result<Ref<hal::Buffer>> takeTensorBuffer(const DeviceSet &devices,
                                          size_t device,
                                          const io::TensorType &type) {
  if (Ref<hal::Buffer> buffer = devices[device].pool->takeCapacity(type))
    return buffer;
  return devices.scheduler().takeBuffer(
      devices, device, {BufferPool::Use::Tensor, *type.sizeBytes()});
}

Result<std::unique_ptr<Tensor>>
Tensor::create(const DeviceSet &devices, size_t device, io::TensorType type,
               std::span<const std::byte> bytes) {
  WEIR_TRY(checkSize(type, bytes.size()));
  WEIR_ASSIGN(Ref<hal::Buffer> buffer, takeTensorBuffer(devices, device, type));
  WEIR_TRY(buffer->upload(0, bytes));
  View view{std::move(buffer)};
  return fromViews(std::move(type), nullptr, {&view, 1}, /*isBorrowed=*/false);
}

Result<std::unique_ptr<Tensor>>
Tensor::createSharded(const DeviceSet &devices, io::TensorType type,
                      collectives::Sharding sharding, const Fill &fill) {
  io::TensorType tile = sharding.tileType(type);
  hal::Bindings buffers(devices.size());
  for (size_t device = 0; device < buffers.size(); ++device) {
    WEIR_ASSIGN(buffers[device], takeTensorBuffer(devices, device, tile));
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
  View view{device.borrow(bytes, std::move(lender))};
  if (!view.buffer)
    return nullptr;
  return fromViews(std::move(type), nullptr, {&view, 1}, /*isBorrowed=*/true);
}

std::unique_ptr<Tensor>
Tensor::fromViews(io::TensorType type,
                  Ref<const collectives::Sharding> sharding,
                  std::span<const View> views, bool isBorrowed) {
  hal::Bindings buffers;
  std::vector<hal::TimePoint> points;
  std::vector<Interest> interests;
  for (const View &view : views) {
    buffers.push_back(view.buffer);
    if (!view.ready.timeline)
      continue;
    points.push_back(view.ready);
    // A call publishes only the outputs whose timelines are still held.
    interests.push_back(view.ready.timeline);
    interests.push_back(view.interest);
  }
  hal::TimePoint ready = points.empty() ? hal::TimePoint() : points.front();
  if (points.size() > 1) {
    ready = {std::make_shared<hal::Timeline>(), 1};
    hal::join(points, ready.timeline);
  }
  auto tensor = std::make_unique<Tensor>(
      std::make_shared<const io::TensorType>(std::move(type)),
      std::move(sharding), buffers, std::move(ready));
  if (!interests.empty())
    tensor->interest =
        std::make_shared<std::vector<Interest>>(std::move(interests));
  tensor->isBorrowed = isBorrowed;
  return tensor;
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
                        bool readsInPlace, std::span<std::byte> bytes) const {
  return withShards([&](std::span<const Shard> held) -> Status {
    std::vector<uint32_t> holders = {0};
    if (tiles)
      holders = tiles->findHolders(start);
    if (holders.size() == 1)
      return download(*held[holders[0]].buffer, bytes);
    auto whole = collectives::Sharding::whole(type().shape.size());
    uint64_t tileBytes = *tileType().sizeBytes();
    std::vector<std::byte> staged;
    for (uint32_t tile = 0; tile < holders.size(); ++tile) {
      const hal::Buffer &buffer = *held[holders[tile]].buffer;
      hal::StridedCopy copy;
      if (!bytes.empty())
        copy = collectives::findOverlap(type(), {*tiles, tile}, {whole, 0});
      if (copy.axes.empty() && copy.runBytes == tileBytes) {
        WEIR_TRY(download(buffer, bytes.subspan(copy.to, copy.runBytes)));
      } else if (readsInPlace && buffer.hostAddress()) {
        copy.run(buffer.hostAddress(), bytes.data());
      } else {
        staged.resize(bytes.empty() ? 0 : tileBytes);
        WEIR_TRY(download(buffer, staged));
        copy.run(staged.data(), bytes.data());
      }
    }
    return {};
  });
}

Status Tensor::read(std::span<std::byte> bytes) const {
  WEIR_TRY(checkSize(type(), bytes.size()));
  auto download = [](const hal::Buffer &buffer, std::span<std::byte> tile) {
    return buffer.download(0, tile);
  };
  return assemble(firstLocalShard, download, /*readsInPlace=*/true, bytes);
}

Status Tensor::gather(hal::Communicator &communicator, uint32_t receiver,
                      std::span<std::byte> bytes) const {
  if (receiver == hal::kEveryProcess || receiver == communicator.process())
    WEIR_TRY(checkSize(type(), bytes.size()));
  else
    bytes = {};
  auto download = [&](const hal::Buffer &buffer, std::span<std::byte> tile) {
    return hal::downloadTogether(communicator, buffer, *tileType().sizeBytes(),
                                 receiver, tile);
  };
  return assemble(0, download, /*readsInPlace=*/false, bytes);
}

Status Tensor::checkShard(size_t device) const {
  if (!tiles)
    return makeError(ErrorCode::InvalidArgument, "this ", type().str(),
                     " tensor is not sharded; read it whole");
  if (device >= shards.size())
    return makeError(ErrorCode::InvalidArgument, "found device index ", device,
                     ", expected one below ", shards.size());
  return {};
}

Status Tensor::readShard(size_t device, std::span<std::byte> bytes) const {
  WEIR_TRY(checkShard(device));
  WEIR_TRY(checkSize(tileType(), bytes.size()));
  return withShards([&](std::span<const Shard> held) {
    return held[device].buffer->download(0, bytes);
  });
}

std::optional<size_t> Tensor::findWholeShard() const {
  if (tiles && std::ranges::max(tiles->tileOf) > 0)
    return std::nullopt;
  return firstLocalShard;
}

Result<Ref<hal::Buffer>> Tensor::getBuffer(size_t shard) const {
  std::scoped_lock lock(mutex());
  WEIR_TRY(checkNotConsumed());
  return shards[shard].buffer;
}

Result<Tensor::View> Tensor::view(size_t index) const {
  std::scoped_lock lock(mutex());
  WEIR_TRY(checkNotConsumed());
  const Shard &shard = shards[index];
  if (std::optional<uint32_t> process = shard.device->info().remoteProcess)
    return makeError(ErrorCode::InvalidArgument, "the data is in process ",
                     *process, ", so it must be gathered by all processes");
  return View{shard.view(), ready, interest};
}

Ref<hal::Buffer> Tensor::Shard::view() const {
  Ref<hal::Buffer> held = viewed.lock();
  if (!held)
    viewed = held = {buffer.get(), ViewOwner{buffer}};
  return held;
}

[[gnu::cold]] Result<std::unique_ptr<Tensor>> Tensor::share() const {
  hal::Bindings buffers(shards.size());
  std::scoped_lock lock(mutex());
  WEIR_TRY(checkNotConsumed());
  for (size_t i = 0; i < shards.size(); ++i)
    buffers[i] = shards[i].view();
  auto tensor = std::make_unique<Tensor>(tensorType, tiles, buffers, ready);
  tensor->interest = interest;
  tensor->isBorrowed = true;
  return tensor;
}

bool Tensor::isShared() const {
  return isBorrowed || !std::ranges::all_of(shards, [](const Shard &shard) {
           return shard.viewed.expired();
         });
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

Status Tensor::checkNotConsumed() const {
  if (!isConsumed)
    return {};
  return makeError(ErrorCode::InvalidArgument, "this ", type().str(),
                   " tensor was donated to a call, which consumed it; use "
                   "that call's result instead");
}

} // namespace weir::vm
