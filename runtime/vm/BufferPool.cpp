#include "runtime/vm/BufferPool.h"

#include <bit>

namespace weir::vm {
namespace {

/// Buffers of up to this size add up to little, and are not worth a large one.
constexpr uint64_t kSmallBytes = uint64_t{64} << 10U;

uint64_t findBin(BufferPool::Request request) {
  if (request.sizeBytes <= kSmallBytes)
    return request.sizeBytes;
  return kSmallBytes + (request.use == BufferPool::Use::Arena
                            ? 1
                            : std::bit_width(request.sizeBytes - 1));
}

/// The pools of the process. Threads may outlive `exit`, so it is never freed.
struct AllPools {
  static AllPools &get() {
    static auto *all = new AllPools;
    return *all;
  }

  std::mutex mutex;
  std::vector<BufferPool *> pools;
};

} // namespace

BufferPool::Reservation::Reservation(Ref<BufferPool> owner,
                                     uint64_t globalBytes,
                                     hal::TimePoint globalsFreed)
    : pool(std::move(owner)), globalBytes(globalBytes),
      globalsFreed{std::move(globalsFreed)} {
  std::scoped_lock lock(pool->mutex);
  pool->globalBytes += globalBytes;
}

void BufferPool::Reservation::addFunction(std::span<const Request> requests,
                                          size_t count) {
  std::scoped_lock lock(pool->mutex);
  uint64_t bytes = 0;
  for (Request request : requests) {
    // In this order, an exception leaves the counts true.
    size_t &added = entries.emplace_back(request, 0).second;
    Bin &bin = pool->bins[findBin(request)];
    bin.reserved[request.sizeBytes] += count;
    bin.capacity += count;
    added = count;
    bytes += request.sizeBytes;
  }
  bytes = std::max(bytes, largestCallBytes);
  pool->callBytes += bytes - std::exchange(largestCallBytes, bytes);
}

BufferPool::Reservation::~Reservation() {
  if (!pool)
    return;
  std::scoped_lock lock(pool->mutex);
  pool->globalBytes -= globalBytes;
  pool->callBytes -= largestCallBytes;
  pool->forgetPastReturns();
  pool->returns.splice(pool->returns.end(), globalsFreed);
  for (auto [request, count] : entries) {
    if (count == 0)
      continue;
    auto place = pool->bins.find(findBin(request));
    Bin &bin = place->second;
    bin.capacity -= count;
    if (bin.capacity == 0) {
      pool->bins.erase(place);
      continue;
    }
    auto size = bin.reserved.find(request.sizeBytes);
    if ((size->second -= count) == 0)
      bin.reserved.erase(size);
    while (!bin.idle.empty() &&
           (bin.idle.size() > bin.capacity ||
            bin.idle.rbegin()->first > bin.reserved.rbegin()->first))
      bin.idle.erase(std::prev(bin.idle.end()));
  }
}

BufferPool::BufferPool(Ref<hal::Device> device) : device(std::move(device)) {
  std::scoped_lock lock(AllPools::get().mutex);
  AllPools::get().pools.push_back(this);
}

BufferPool::~BufferPool() {
  std::scoped_lock lock(AllPools::get().mutex);
  std::erase(AllPools::get().pools, this);
}

Result<Ref<hal::Buffer>> BufferPool::take(Request request, Pressure pressure) {
  if (request.use == Use::Load)
    return allocate(request.sizeBytes, pressure);
  Buffers::node_type node = takeIdle(request, pressure);
  if (node) {
    WEIR_TRY(node.mapped()->reuse(request.sizeBytes));
  } else {
    WEIR_ASSIGN(auto buffer, allocate(request.sizeBytes, pressure));
    Buffers one = {{request.sizeBytes, std::move(buffer)}};
    node = one.extract(one.begin());
  }
  hal::Buffer *lent = node.mapped().get();
  return Ref<hal::Buffer>(
      lent, Loan{shared_from_this(), findBin(request), std::move(node)});
}

BufferPool::Buffers::node_type BufferPool::takeIdle(Request request,
                                                    Pressure pressure) {
  Buffers::node_type outgrown; // Freed after the lock is released.
  std::scoped_lock lock(mutex);
  auto place = bins.find(findBin(request));
  if (place == bins.end())
    return {};
  Buffers &idle = place->second.idle;
  auto found = idle.lower_bound(request.sizeBytes);
  if (found != idle.end() && found->first == request.sizeBytes)
    return idle.extract(found);

  // A tensor's spare bytes cannot be taken back while the tensor is held, so
  // there are none where they could keep a call from fitting.
  constexpr uint64_t kAmpleCalls = 4;
  bool isAmple =
      globalBytes + kAmpleCalls * callBytes <= device->info().memoryLimitBytes;
  if (pressure == Pressure::High || (request.use == Use::Tensor && !isAmple))
    return {};
  if (found != idle.end())
    return idle.extract(found);
  if (found != idle.begin())
    outgrown = idle.extract(std::prev(found));
  return {};
}

Result<Ref<hal::Buffer>> BufferPool::allocate(uint64_t sizeBytes,
                                              Pressure pressure) {
  auto buffer = device->allocate(sizeBytes);
  if (pressure == Pressure::Low)
    return buffer;
  // Other threads may give buffers back, or free idle ones, at any time.
  for (bool mayHaveRoom = true; !buffer.ok() && mayHaveRoom;) {
    mayHaveRoom = freeIdle();
    buffer = device->allocate(sizeBytes);
  }
  const hal::DeviceInfo &info = device->info();
  if (buffer.ok() ||
      sizeBytes > info.memoryLimitBytes - device->memoryUse().currentBytes)
    return buffer;

  // The hardware is full, and other logical devices on it may have some idle.
  {
    std::scoped_lock lock(AllPools::get().mutex);
    for (BufferPool *other : AllPools::get().pools)
      if (other->device->info().driver == info.driver &&
          other->device->info().ordinal == info.ordinal)
        other->freeIdle();
  }
  return device->allocate(sizeBytes);
}

bool BufferPool::freeIdle() {
  std::scoped_lock lock(mutex);
  bool hadAny = false;
  for (auto &[key, bin] : bins) {
    hadAny |= !bin.idle.empty();
    bin.idle.clear();
  }
  return hadAny;
}

void BufferPool::giveBack(uint64_t key, Buffers::node_type node) {
  std::scoped_lock lock(mutex);
  auto place = bins.find(key);
  if (place == bins.end() || place->second.reserved.empty() ||
      node.key() > place->second.reserved.rbegin()->first)
    return;
  // Among equals it is taken first, being the likeliest to be in a cache.
  Buffers &idle = place->second.idle;
  auto first = idle.lower_bound(node.key());
  auto added = idle.insert(first, std::move(node));
  if (idle.size() > place->second.capacity)
    idle.erase(added == idle.begin() ? std::prev(idle.end()) : idle.begin());
}

Status BufferPool::checkCouldFit(uint64_t sizeBytes) {
  std::scoped_lock lock(mutex);
  const hal::DeviceInfo &info = device->info();
  if (sizeBytes <= info.memoryLimitBytes - globalBytes)
    return {};
  return makeError(ErrorCode::OutOfMemory, "device '", info.name,
                   "' cannot allocate ", sizeBytes, " bytes: weights take ",
                   globalBytes, ", and its limit is ", info.memoryLimitBytes);
}

void BufferPool::expectBack(const Ref<hal::Buffer> &buffer,
                            const hal::TimePoint &point) {
  const Loan *loan = std::get_deleter<Loan>(buffer);
  if (!loan)
    return;
  BufferPool &pool = *loan->pool;
  std::scoped_lock lock(pool.mutex);
  if (!pool.returns.empty() && pool.returns.back().timeline == point.timeline)
    return;
  pool.forgetPastReturns();
  pool.returns.push_back(point);
}

std::optional<hal::TimePoint> BufferPool::findExpectedReturn() {
  std::scoped_lock lock(mutex);
  forgetPastReturns();
  return returns.empty() ? std::nullopt : std::optional(returns.front());
}

/// Needs the mutex.
void BufferPool::forgetPastReturns() {
  returns.remove_if([](const hal::TimePoint &point) {
    return point.timeline->hasReached(point.value);
  });
}

} // namespace weir::vm
