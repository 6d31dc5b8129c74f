//===- Tensor.h - An array on a device, ready at some point in time -------===//

#pragma once

#include "runtime/base/Fork.h"
#include "runtime/collectives/Sharding.h"
#include "runtime/hal/Communicator.h"
#include "runtime/hal/Device.h"
#include "runtime/io/TensorType.h"

namespace weir::vm {

class DeviceSet;

/// Fails unless an array of `type` has `found` bytes.
Status checkSize(const io::TensorType &type, uint64_t found);

/// A buffer for an array of a valid `type`, which may be larger than the array.
/// Waits for memory as `Scheduler::takeBuffer` does.
Result<Ref<hal::Buffer>> takeTensorBuffer(const DeviceSet &devices,
                                          size_t device,
                                          const io::TensorType &type);

/// A token that shows that a result of a call is still wanted. The result's
/// tensor holds it, as do its callbacks and the tokens of results that are
/// computed from it. When the last holder is gone, the call may leave its loops
/// early.
using Interest = Ref<const void>;

/// A tensor's contents never change, until a call that it is donated to
/// consumes it. Each shard lies at the start of a buffer, which may be larger.
/// Threading: any thread may call the public methods.
/// Ownership: a tensor keeps its devices alive, and nothing else. Calls share
/// its buffers, so the tensor may be destroyed while they are in flight.
class Tensor {
public:
  /// A buffer, whose contents are final once `ready` is reached.
  struct View {
    Ref<hal::Buffer> buffer;
    hal::TimePoint ready;
    Interest interest;
  };

  /// `bytes` must have the size of `type`. This and `createSharded` wait for
  /// memory as `Scheduler::takeBuffer` does.
  static Result<std::unique_ptr<Tensor>>
  create(const DeviceSet &devices, size_t device, io::TensorType type,
         std::span<const std::byte> bytes);

  /// As `create`, without a copy. Returns null if the device cannot use `bytes`
  /// where they are. `lender` keeps them valid.
  static Result<std::unique_ptr<Tensor>>
  borrow(hal::Device &device, io::TensorType type,
         std::span<const std::byte> bytes, Ref<const void> lender);

  /// Puts a device's shard in its buffer.
  using Fill =
      std::function<Status(const Tensor &, uint32_t device, hal::Buffer &)>;
  /// A tensor with a shard on each of `devices`. `type` and `sharding` must be
  /// valid.
  static Result<std::unique_ptr<Tensor>>
  createSharded(const DeviceSet &devices, io::TensorType type,
                collectives::Sharding sharding, const Fill &fill);

  /// A tensor of buffers that exist. Without a sharding, there is one view. A
  /// donation copies the buffers if `isBorrowed`.
  static std::unique_ptr<Tensor> fromViews(io::TensorType type,
                                           Ref<const collectives::Sharding>,
                                           std::span<const View> views,
                                           bool isBorrowed);

  /// Without a sharding, there is one buffer.
  Tensor(Ref<const io::TensorType> type,
         Ref<const collectives::Sharding> sharding,
         std::span<const Ref<hal::Buffer>> buffers, hal::TimePoint ready);

  const io::TensorType &type() const { return *tensorType; }
  /// The type of each shard, padding included.
  io::TensorType tileType() const {
    return tiles ? tiles->tileType(type()) : type();
  }
  /// Null if the tensor is all on one device.
  const collectives::Sharding *sharding() const { return tiles.get(); }
  bool hasSharding(const collectives::Sharding *other) const {
    return tiles.get() == other || (tiles && other && *tiles == *other);
  }
  bool isOn(const hal::Device &device) const {
    return !tiles && shards.front().device == &device;
  }
  /// Waits. Returns success once the tensor has been computed, or the cause of
  /// its failure.
  Status wait(std::chrono::nanoseconds timeout = hal::kForever) const;
  /// Waits, then copies the tensor to the host. `bytes` must have the size of
  /// its type.
  Status read(std::span<std::byte> bytes) const;
  /// As `read`, for a tensor in any process. All processes must call it.
  /// `bytes` are used only in `receiver`, which may be `hal::kEveryProcess`.
  Status gather(hal::Communicator &communicator, uint32_t receiver,
                std::span<std::byte> bytes) const;
  /// As `read`, for one device's tile, padding included.
  Status readShard(size_t device, std::span<std::byte> bytes) const;
  /// The shard that has all of the tensor, if any has.
  std::optional<size_t> findWholeShard() const;
  /// Fails unless the tensor is sharded, and has a shard on `device`.
  Status checkShard(size_t device) const;
  /// A shard's buffer, for what it says of itself: its contents may change.
  Result<Ref<hal::Buffer>> getBuffer(size_t shard) const;
  /// Does not wait. No donation overwrites the view's buffer while it is held.
  Result<View> view(size_t shard) const;
  /// Another tensor of the same buffers, which it holds as views do.
  Result<std::unique_ptr<Tensor>> share() const;
  const hal::TimePoint &readyPoint() const { return ready; }
  /// Calls `callback` as `Timeline::whenSettled` does, even if the tensor is
  /// gone by then.
  Status whenSettled(hal::Timeline::Callback callback) const;

  /// The child of a fork can read only what was ready in the CPU's memory.
  Status checkReadableHere() const;

  const ProcessStamp origin;

private:
  friend class Call;
  friend class Scheduler;
  friend struct MovePlan;

  /// A call, or a read by the host, that may still be touching the buffer.
  struct User {
    /// Reached when the use is over, whether it failed or not.
    hal::TimePoint finished;
    /// Whether the user touches the buffer only from the queue of the buffer's
    /// own device, where later work is in order without waiting.
    bool isLocal = false;
  };

  struct Shard {
    /// Only compared, since a consumed tensor no longer keeps its device alive.
    const hal::Device *device;
    Ref<hal::Buffer> buffer;
    /// The buffer as all its views hold it.
    mutable std::weak_ptr<hal::Buffer> viewed;

    /// The caller must hold the mutex.
    Ref<hal::Buffer> view() const;
  };

  /// Waits, then keeps calls from overwriting the buffers while `use` runs.
  Status
  withShards(const std::function<Status(std::span<const Shard>)> &use) const;

  using Download =
      std::function<Status(const hal::Buffer &, std::span<std::byte>)>;
  /// Downloads each tile from the first device that has it from `start` on, and
  /// puts it in its place, unless `bytes` is empty. With `readsInPlace`, skips
  /// the download where the host can address the tile.
  Status assemble(uint32_t start, const Download &download, bool readsInPlace,
                  std::span<std::byte> bytes) const;

  /// Guards the buffers and `users` of every tensor. With a single mutex, a
  /// call takes all its inputs at once, and two calls can never wait for each
  /// other.
  static std::mutex &mutex();
  /// Also removes the users that have finished. The caller must hold the mutex.
  void addUser(User user) const;
  Status checkNotConsumed() const;
  /// Whether others may read the buffers, so that a donation must copy them.
  /// The caller must hold the mutex.
  bool isShared() const;

  const Ref<const io::TensorType> tensorType;
  const Ref<const collectives::Sharding> tiles;
  const hal::TimePoint ready;
  /// Null unless a call computes the tensor.
  Interest interest;
  std::atomic<bool> isConsumed = false;
  bool isBorrowed = false;
  std::vector<Shard> shards;
  uint32_t firstLocalShard = 0;
  /// The size of the smallest of the shards' buffers.
  uint64_t bufferBytes = UINT64_MAX;
  mutable std::vector<User> users;
};

} // namespace weir::vm
