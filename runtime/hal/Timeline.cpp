#include "runtime/hal/Timeline.h"

#include "runtime/base/System.h"

#include <algorithm>

namespace weir::hal {
namespace {

using namespace std::chrono_literals;

/// A waiter spins for about as long as it would take to be woken, and yields
/// its core between polls: the work that it waits for may need that core.
constexpr std::chrono::nanoseconds kSpinTime = 20us;

/// A longer timeout would overflow the clock.
constexpr std::chrono::nanoseconds kLongestTimeout = 100 * 365 * 24h;

void call(const Timeline::Callback &callback, const Status &outcome) noexcept {
  try {
    callback(outcome);
  } catch (...) { // NOLINT(bugprone-empty-catch): there is no one to tell.
  }
}

} // namespace

Timeline::~Timeline() {
  if (!listeners.empty())
    fail(makeError(ErrorCode::Cancelled, "the awaited work was abandoned"));
}

void Timeline::signal(uint64_t value) {
  std::unique_lock lock(mutex);
  if (failed || hasReached(value))
    return;
  counter.store(value, std::memory_order_release);
  notify(lock);
}

void Timeline::fail(const Status &cause) {
  assert(!cause.ok());
  std::unique_lock lock(mutex);
  if (failed)
    return;
  failure = cause;
  failed = true;
  notify(lock);
}

void Timeline::notify(std::unique_lock<std::mutex> &lock) {
  changed.notify_all();
  std::erase_if(promises, [&](auto &promise) { return poll(promise.first); });
  std::erase_if(promiseListeners, [&](auto &it) { return poll(it.value); });
  while (!listeners.empty()) {
    std::optional<Status> outcome = poll(listeners.back().value);
    if (!outcome)
      return;
    Callback callback = std::move(listeners.back().callback);
    listeners.pop_back();
    // Both the callback and the destructors of its captures may come back here.
    lock.unlock();
    call(callback, *outcome);
    callback = nullptr;
    lock.lock();
  }
}

std::optional<Status> Timeline::poll(uint64_t value) const {
  // Once `failed` is seen the counter is final, so it must be read first.
  bool hasFailed = failed;
  if (hasReached(value))
    return Status();
  if (hasFailed)
    return failure;
  return std::nullopt;
}

Status Timeline::wait(uint64_t value, std::chrono::nanoseconds timeout) const {
  auto isSettled = [&] { return hasReached(value) || failed; };
  if (!spinUntil(isSettled, std::min(timeout, kSpinTime), /*holdFor=*/0ns) &&
      timeout > kSpinTime) {
    std::unique_lock lock(mutex);
    changed.wait_for(lock, std::min(timeout, kLongestTimeout), isSettled);
  }
  if (std::optional<Status> outcome = poll(value))
    return *outcome;
  return makeError(ErrorCode::Timeout, "timed out after ", timeout / 1ms,
                   " ms");
}

void Timeline::whenSettled(uint64_t value, Callback callback) {
  std::unique_lock lock(mutex);
  if (std::optional<Status> outcome = poll(value)) {
    lock.unlock();
    call(callback, *outcome);
    return;
  }
  auto place = std::ranges::partition_point(
      listeners, [&](const Listener &other) { return other.value > value; });
  listeners.insert(place, {value, std::move(callback)});
}

void Timeline::promise(uint64_t value, Ref<const Fence> fence) noexcept try {
  std::unique_lock lock(mutex);
  if (poll(value))
    return;
  promises.emplace_back(value, std::move(fence));
  auto due = std::ranges::partition(
      promiseListeners, [&](const Listener &it) { return it.value > value; });
  std::vector<Listener> woken(due.begin(), due.end());
  promiseListeners.erase(due.begin(), due.end());
  lock.unlock();
  for (const Listener &listener : woken)
    call(listener.callback, {});
} catch (...) { // NOLINT(bugprone-empty-catch): waiters go on once it settles.
}

Ref<const Fence> Timeline::fenceFor(uint64_t value) const {
  std::scoped_lock lock(mutex);
  if (!poll(value))
    for (const auto &[promised, fence] : promises)
      if (promised >= value)
        return fence;
  return nullptr;
}

void Timeline::whenPromised(uint64_t value, Callback callback) {
  std::unique_lock lock(mutex);
  if (poll(value))
    return;
  if (promises.empty() || promises.back().first < value)
    return promiseListeners.push_back({value, std::move(callback)});
  lock.unlock();
  call(callback, {});
}

void TimePoint::settle(const Status &outcome) const {
  if (!timeline)
    return;
  if (outcome.ok())
    timeline->signal(value);
  else
    timeline->fail(outcome);
}

} // namespace weir::hal
