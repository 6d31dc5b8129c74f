//===- Admission.cpp - Makes calls and uploads wait for memory ------------===//
// When a device is full, whoever needs memory takes `admission`, so that no new
// call starts, and tries again each time that an earlier call ends. The earlier
// calls have all of their memory already, so they never wait for memory
// themselves.

#include "runtime/vm/Scheduler.h"

namespace weir::vm {
namespace {

using Pressure = BufferPool::Pressure;

thread_local bool isInCallback = false;

Status makeTimeout() {
  return makeError(ErrorCode::Timeout,
                   "timed out waiting for earlier calls to end");
}

bool isOutOfMemory(const Status &status) {
  return !status.ok() && status.code() == ErrorCode::OutOfMemory;
}

Status checkCouldFit(const DeviceSet &devices, const Program &program) {
  std::vector<uint64_t> totals(program.arenas.size());
  for (const Program::Allocation &allocation : program.allocations)
    totals[allocation.device] += allocation.request.sizeBytes;
  for (size_t device = 0; device < totals.size(); ++device)
    WEIR_TRY(devices[device].pool->checkCouldFit(totals[device]));
  return {};
}

} // namespace

CallbackScope::CallbackScope() : outer(std::exchange(isInCallback, true)) {}
CallbackScope::~CallbackScope() { isInCallback = outer; }

Status Scheduler::allocateFrame(Call &call, Instance &instance,
                                const Program &program,
                                std::span<Tensor *const> inputs,
                                std::span<const int64_t> sizes) {
  WEIR_TRY(waitForFewerFramesThan(maxFrames));
  Status status = call.allocate(instance, inputs, sizes, Pressure::Low);
  if (!isOutOfMemory(status))
    return status;
  WEIR_TRY(checkCouldFit(instance.devices(), program));
  // Waiting for a frame's buffers is better than freeing idle ones, which the
  // next call would only allocate again.
  return retryAsCallsEnd(instance.devices(), [&](bool hasFrames) {
    return call.allocate(instance, inputs, sizes,
                         hasFrames ? Pressure::Low : Pressure::High);
  });
}

Result<Ref<hal::Buffer>> Scheduler::takeBuffer(const DeviceSet &devices,
                                               size_t device,
                                               BufferPool::Request request) {
  BufferPool &pool = *devices[device].pool;
  Result<Ref<hal::Buffer>> buffer = pool.take(request, Pressure::Low);
  if (!isOutOfMemory(buffer.status()) ||
      request.sizeBytes > devices[device].device->info().maxBufferBytes)
    return buffer;
  WEIR_TRY(pool.checkCouldFit(request.sizeBytes));
  auto attempt = [&](bool = false) {
    buffer = pool.take(request, Pressure::High);
    return buffer.status();
  };
  if (isOutOfMemory(attempt()) && !isInCallback) {
    WEIR_ASSIGN(auto admitting, lockAdmission());
    WEIR_TRY(retryAsCallsEnd(devices, attempt));
  }
  return buffer;
}

Status Scheduler::retryAsCallsEnd(const DeviceSet &devices,
                                  const std::function<Status(bool)> &attempt) {
  while (true) {
    // Read these before the attempt, so that memory which is freed during it is
    // not missed.
    size_t inFlight = frameCount;
    std::optional<hal::TimePoint> expected;
    for (size_t device = 0; !expected && device < devices.size(); ++device)
      expected = devices[device].pool->findExpectedReturn();

    Status status = attempt(inFlight > 0);
    if (!isOutOfMemory(status) || (inFlight == 0 && !expected))
      return status;
    if (inFlight > 0)
      WEIR_TRY(waitForFewerFramesThan(inFlight));
    else
      WEIR_TRY(expected->wait(waitLimit));
  }
}

Status Scheduler::waitForFewerFramesThan(size_t limit) {
  if (frameCount < limit)
    return {};
  std::unique_lock lock(mutex);
  auto hasRoom = [&] { return frameCount < limit; };
  return frameRemoved.wait_for(lock, waitLimit.load(), hasRoom) ? Status()
                                                                : makeTimeout();
}

Result<std::unique_lock<std::timed_mutex>> Scheduler::lockAdmission() {
  std::unique_lock lock(admission, std::try_to_lock);
  if (lock || lock.try_lock_for(waitLimit.load()))
    return lock;
  return makeTimeout();
}

void Scheduler::limitWaits(std::chrono::nanoseconds timeout) {
  waitLimit = std::min(timeout, kLongestWait);
}

void Scheduler::removeFrame() {
  std::scoped_lock lock(mutex);
  --frameCount;
  frameRemoved.notify_one();
}

} // namespace weir::vm
