#include "runtime/vm/BufferPool.h"

#include "runtime/base/Fork.h"

#include <algorithm>
#include <bit>

namespace weir::vm {
namespace {

/// Buffers of up to this size get a bin for each exact size: they add up to
/// little, and should not take a large buffer.
constexpr uint64_t kSmallBytes = uint64_t{64} << 10U;

uint64_t findBin(BufferPool::Request request) {
  if (request.sizeBytes <= kSmallBytes)
    return request.sizeBytes;
  // Sparse buffers have bins of their own, since a CPU gives them small pages.
  return kSmallBytes + (request.isSparse ? 64 : 0) +
         (request.use == BufferPool::Use::Arena
              ? 1
              : std::bit_width(request.sizeBytes - 1));
}

/// The first of `idle` whose capacity is more than `sizeBytes`.
auto findLarger(std::vector<Ref<hal::Buffer>> &idle, uint64_t sizeBytes) {
  if (idle.empty() || idle.back()->capacityBytes() <= sizeBytes)
    return idle.end();
  return std::ranges::upper_bound(idle, sizeBytes, {},
                                  &hal::Buffer::capacityBytes);
}

std::mutex allPoolsMutex;
[[maybe_unused]] const int kRegistered = holdAcrossFork<allPoolsMutex>();

/// The pools of the process. Threads may outlive `exit`, so the list is never
/// freed.
std::vector<BufferPool *> &getAllPools() {
  static auto *pools = new std::vector<BufferPool *>;
  return *pools;
}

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
    bin.idle.reserve(std::bit_ceil(bin.capacity + count));
    bin.reserved[request.sizeBytes] += count;
    bin.capacity += count;
    added = count;
    bytes += request.sizeBytes;
  }
  bytes = std::max(bytes, largestCallBytes);
  pool->callBytes += bytes - std::exchange(largestCallBytes, bytes);
}

void BufferPool::Reservation::addInput(VaryingInput input) {
  auto added = std::make_shared<const VaryingInput>(std::move(input));
  inputs.push_back(added.get());
  std::scoped_lock lock(pool->mutex);
  pool->varyingInputs.push_back(std::move(added));
  pool->hasVaryingInputs = true;
}

BufferPool::Reservation::~Reservation() {
  if (!pool)
    return;
  std::scoped_lock lock(pool->mutex);
  pool->globalBytes -= globalBytes;
  pool->callBytes -= largestCallBytes;
  std::erase_if(pool->varyingInputs, [&](const auto &input) {
    return std::ranges::find(inputs, input.get()) != inputs.end();
  });
  pool->hasVaryingInputs = !pool->varyingInputs.empty();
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
    size->second -= count;
    if (size->second == 0)
      bin.reserved.erase(size);
    while (!bin.idle.empty() &&
           (bin.idle.size() > bin.capacity ||
            bin.idle.back()->capacityBytes() > bin.reserved.rbegin()->first))
      bin.idle.pop_back();
  }
}

BufferPool::BufferPool(Ref<hal::Device> device) : device(std::move(device)) {
  std::scoped_lock lock(allPoolsMutex);
  getAllPools().push_back(this);
}

BufferPool::~BufferPool() {
  std::scoped_lock lock(allPoolsMutex);
  std::erase(getAllPools(), this);
}

// The runtime is built for size, but every call takes and gives back buffers,
// so the callees of `lend` and `giveBack` are inlined.
[[gnu::flatten]] Result<Ref<hal::Buffer>>
BufferPool::lend(Request request, Pressure pressure,
                 Ref<const VaryingInput> input) {
  if (request.use == Use::Load)
    return allocate(request.sizeBytes, pressure);
  uint64_t key = findBin(request);
  Ref<hal::Buffer> buffer = takeIdle(key, request, pressure);
  if (buffer) {
    WEIR_TRY(buffer->reuse(request.sizeBytes));
  } else {
    WEIR_ASSIGN(buffer, allocate(request.sizeBytes, pressure));
    buffer->pool = weak_from_this();
    if (request.isSparse)
      buffer->adviseSparse();
  }
  hal::Buffer *lent = buffer.get();
  return Ref<hal::Buffer>(
      lent, Loan{shared_from_this(), key, std::move(buffer), std::move(input)});
}

bool BufferPool::VaryingInput::admits(const io::TensorType &type) const {
  if (type.element != capacity.element ||
      type.shape.size() != capacity.shape.size())
    return false;
  for (size_t axis = 0; axis < type.shape.size(); ++axis)
    if (axes >> axis & 1U ? type.shape[axis] > capacity.shape[axis]
                          : type.shape[axis] != capacity.shape[axis])
      return false;
  return true;
}

Ref<hal::Buffer> BufferPool::takeCapacity(const io::TensorType &type) {
  if (!hasVaryingInputs)
    return nullptr;
  Ref<const VaryingInput> largest;
  if (std::scoped_lock lock(mutex); isAmple())
    for (const Ref<const VaryingInput> &input : varyingInputs)
      if (std::cmp_less_equal(input.use_count(), input->count) &&
          (!largest || input->sizeBytes > largest->sizeBytes) &&
          input->admits(type))
        largest = input;
  if (!largest)
    return nullptr;
  auto buffer = lend({Use::Tensor, largest->sizeBytes, /*isSparse=*/true},
                     Pressure::Low, largest);
  return buffer.ok() ? *buffer : nullptr;
}

/// A tensor's spare bytes cannot be taken back while the tensor is held, so a
/// tensor gets an oversized buffer only if memory is ample.
bool BufferPool::isAmple() const {
  constexpr uint64_t kAmpleCalls = 4;
  return globalBytes + kAmpleCalls * callBytes <=
         device->info().memoryLimitBytes;
}

Ref<hal::Buffer> BufferPool::takeIdle(uint64_t key, Request request,
                                      Pressure pressure) {
  Ref<hal::Buffer> outgrown; // Freed after the lock is released.
  std::scoped_lock lock(mutex);
  auto place = bins.find(key);
  if (place == bins.end())
    return {};
  std::vector<Ref<hal::Buffer>> &idle = place->second.idle;
  auto extract = [&](auto position) {
    Ref<hal::Buffer> buffer = std::move(*position);
    idle.erase(position);
    return buffer;
  };
  // Among buffers of equal size, the one used last is the likeliest to be in a
  // cache.
  auto larger = findLarger(idle, request.sizeBytes);
  if (larger != idle.begin() &&
      larger[-1]->capacityBytes() == request.sizeBytes)
    return extract(larger - 1);

  if (pressure == Pressure::High || (request.use == Use::Tensor && !isAmple()))
    return {};
  if (larger != idle.end())
    return extract(larger);
  if (!idle.empty())
    outgrown = extract(larger - 1);
  return {};
}

[[gnu::noinline]] Result<Ref<hal::Buffer>>
BufferPool::allocate(uint64_t sizeBytes, Pressure pressure) {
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
    std::scoped_lock lock(allPoolsMutex);
    for (BufferPool *other : getAllPools())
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

[[gnu::flatten]] void BufferPool::giveBack(uint64_t key,
                                           Ref<hal::Buffer> buffer) {
  std::scoped_lock lock(mutex);
  auto place = bins.find(key);
  if (place == bins.end() || place->second.capacity == 0)
    return;
  auto &[reserved, capacity, idle] = place->second;
  uint64_t sizeBytes = buffer->capacityBytes();
  if (sizeBytes > kSmallBytes && sizeBytes > reserved.rbegin()->first)
    return;
  // A full bin evicts a buffer of another size, since this size is in use.
  if (idle.size() == capacity)
    idle.erase(idle.front()->capacityBytes() < sizeBytes ? idle.begin()
                                                         : idle.end() - 1);
  idle.insert(findLarger(idle, sizeBytes), std::move(buffer));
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
  Ref<void> lender = buffer->pool.lock();
  if (!lender)
    return;
  BufferPool &pool = *static_cast<BufferPool *>(lender.get());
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

/// The caller must hold the mutex.
void BufferPool::forgetPastReturns() {
  returns.remove_if([](const hal::TimePoint &point) {
    return point.timeline->hasReached(point.value);
  });
}

} // namespace weir::vm
