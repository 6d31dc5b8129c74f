#include "tests/cuda/libcuda/Clock.h"

#include "tests/cuda/libcuda/Control.h"
#include "tests/cuda/libcuda/Costs.h"
#include "tests/cuda/libcuda/Quiet.h"
#include "tests/cuda/libcuda/State.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace weir::emulator::simulated {

/// What a GPU has one of. Steps that use one at the same time share it equally.
enum Resource : uint8_t { Cores, LinkOut, LinkIn, HostOut, HostIn, kResources };

struct Step {
  /// The step starts after its predecessors, and no sooner than `earliest`. It
  /// then takes `latency`, and then `seconds` if it has its resources to
  /// itself.
  double earliest = 0, latency = 0, seconds = 0;
  std::vector<std::pair<int, Resource>> uses;
  /// A bit for each GPU that the step makes compute, or communicate.
  uint32_t computes = 0, communicates = 0;
  /// A bit for the GPU whose NCCL kernel starts, or ends, as the step ends.
  uint32_t occupies = 0, vacates = 0;

  size_t predecessors = 0;
  std::vector<Point> successors;
  std::optional<double> end;
};

namespace {

using namespace std::chrono_literals;

/// Times that are closer than this are the same.
constexpr double kInstant = 1e-12;

struct KernelWork {
  double operations, sizeBytes;
  bool usesTensorCores;
};

class Simulation {
public:
  Simulation() {
    std::thread([this] { serve(); }).detach();
  }

  /// `step` must not have been released.
  static void order(const Point &before, const Point &step) {
    if (before && !before->end) {
      before->successors.push_back(step);
      ++step->predecessors;
    }
  }
  /// Lets the step run, once it has no predecessors.
  void release(const Point &step) {
    if (step->predecessors == 0)
      ready.emplace(step->earliest, step);
    touch();
  }
  /// Keeps the clock still until the threads have been looked at again.
  void touch() {
    ++activity;
    changed.notify_one();
  }

  double now = 0;
  /// Seconds, summed over the GPUs.
  double computing = 0, communicating = 0, overlapped = 0;
  std::vector<std::shared_ptr<Signal>> watched;
  std::map<std::string, Point> announcements;
  /// The kernel of a guard is the runtime's own, so no module states its work.
  std::map<std::string, KernelWork> kernels = {{"guard", {}}};

private:
  /// The share of its full speed that each running step gets.
  std::vector<double> findSpeeds() const;
  void finish(Step &step);
  /// Plays up to the next change, but not past `limit`.
  void play(double limit);
  /// Plays until the host sees a signal, and gives all that it then sees.
  std::vector<std::shared_ptr<Signal>> advance();
  bool hasWork() const;
  void serve();

  std::multimap<double, Point> ready;
  std::vector<Point> running;
  /// A bit for each GPU on which a kernel of NCCL is.
  uint32_t occupied = 0;
  uint64_t activity = 0;
  std::condition_variable changed;
};

Simulation &simulation() {
  static auto *shared = new Simulation;
  return *shared;
}

bool isOn() { return state().settings.clock; }

double seenAt(const Signal &signal) {
  return signal.point && signal.point->end
             ? std::max(*signal.point->end + costs::kWakeUp, signal.watchedFrom)
             : INFINITY;
}

std::vector<double> Simulation::findSpeeds() const {
  std::array<std::array<int, kResources>, kMaxDevices> users{};
  for (const Point &step : running)
    for (auto [device, resource] : step->uses)
      users[device][resource] += step->latency <= kInstant;
  std::vector<double> speeds;
  for (const Point &step : running) {
    double &speed = speeds.emplace_back(1);
    for (auto [device, resource] : step->uses) {
      bool isShared = resource == Cores && occupied >> device & 1U;
      speed = std::min(speed, (isShared ? 1 - costs::kCollectiveShare : 1) /
                                  std::max(users[device][resource], 1));
    }
  }
  return speeds;
}

void Simulation::finish(Step &step) {
  step.end = now;
  occupied = (occupied | step.occupies) & ~step.vacates;
  for (const Point &successor : std::exchange(step.successors, {}))
    if (--successor->predecessors == 0)
      ready.emplace(successor->earliest, successor);
}

void Simulation::play(double limit) {
  while (!ready.empty() && ready.begin()->first <= now + kInstant)
    running.push_back(std::move(ready.extract(ready.begin()).mapped()));
  std::vector<double> speeds = findSpeeds();
  double span = std::min(limit, ready.empty() ? limit : ready.begin()->first);
  span -= now;
  uint32_t computes = 0, communicates = 0;
  for (size_t i = 0; i < running.size(); ++i) {
    const Step &step = *running[i];
    span = std::min(span, step.latency > kInstant ? step.latency
                                                  : step.seconds / speeds[i]);
    computes |= step.computes;
    communicates |= step.communicates;
  }
  span = std::max(span, 0.0);
  now += span;
  computing += span * std::popcount(computes);
  communicating += span * std::popcount(communicates);
  overlapped += span * std::popcount(computes & communicates);
  for (size_t i = 0; i < running.size(); ++i) {
    Step &step = *running[i];
    if (step.latency > kInstant)
      step.latency -= span;
    else
      step.seconds -= span * speeds[i];
    if (step.latency <= kInstant && step.seconds <= kInstant)
      finish(step);
  }
  std::erase_if(running, [](const Point &step) { return step->end; });
}

bool Simulation::hasWork() const {
  return !ready.empty() || !running.empty() ||
         std::ranges::any_of(watched, [](const auto &signal) {
           return std::isfinite(seenAt(*signal));
         });
}

std::vector<std::shared_ptr<Signal>> Simulation::advance() {
  std::vector<std::shared_ptr<Signal>> seen;
  while (seen.empty() && hasWork()) {
    double limit = INFINITY;
    for (const auto &signal : watched)
      limit = std::min(limit, seenAt(*signal));
    play(limit);
    std::erase_if(watched, [&](const auto &signal) {
      return seenAt(*signal) <= now + kInstant &&
             (seen.push_back(signal), true);
    });
  }
  return seen;
}

void Simulation::serve() {
  std::unique_lock lock(state().mutex);
  while (true) {
    changed.wait(lock, [&] { return hasWork(); });
    uint64_t before = activity;
    lock.unlock();
    bool isQuiet = areOtherThreadsAsleep();
    if (!isQuiet)
      std::this_thread::sleep_for(200us);
    lock.lock();
    if (!isQuiet || activity != before)
      continue;
    std::vector<std::shared_ptr<Signal>> due = advance();
    for (const auto &signal : due)
      signal->notify();
    // A thread that sleeps between polls needs a moment, if it is still
    // polling.
    changed.wait_for(lock, 2ms,
                     [&] { return std::ranges::all_of(due, &Signal::isSeen); });
  }
}

thread_local double threadTime = 0;

/// Adds a step that starts after the cursor, and after all of `others`.
Point add(Step step, std::span<const Point> others = {}) {
  step.earliest = std::max(step.earliest, cursor().queuedAt + costs::kSubmit);
  auto added = std::make_shared<Step>(std::move(step));
  Simulation::order(cursor().last, added);
  for (const Point &other : others)
    Simulation::order(other, added);
  simulation().release(added);
  return cursor().last = added;
}

} // namespace

Cursor &cursor() {
  thread_local Cursor own;
  return own;
}

double hostTime() {
  return isOn() ? std::max(threadTime, simulation().now) : 0;
}

void charge(std::string_view function) {
  if (!isOn() || costs::isPartOfAPoll(function))
    return;
  threadTime = hostTime() + costs::ofCall(function);
  simulation().touch();
}

void catchUp(double time) { threadTime = std::max(threadTime, time); }

bool poll(const std::shared_ptr<Signal> &signal, bool hasPoint) {
  if (!isOn())
    return hasPoint;
  if (hasPoint &&
      (!signal->point || seenAt(*signal) <= simulation().now + kInstant)) {
    if (!std::exchange(signal->isSeen, true))
      simulation().touch();
    return true;
  }
  if (!std::exchange(signal->isWatched, true)) {
    signal->watchedFrom = hostTime();
    simulation().watched.push_back(signal);
    simulation().touch();
  }
  return false;
}

void addKernel(const std::string &name, double remoteShare) {
  if (!isOn())
    return;
  auto found = simulation().kernels.find(name);
  if (found == simulation().kernels.end())
    violation("the clock has not been told the work of kernel '", name, "'");
  auto [operations, sizeBytes, usesTensorCores] = found->second;
  int device = cursor().device;
  Step step{.latency = costs::kKernel, .uses = {{device, Cores}}};
  step.seconds =
      std::max({operations / (usesTensorCores ? costs::kTensorCoreRate
                                              : costs::kOperationRate),
                sizeBytes / costs::kMemoryRate,
                sizeBytes * remoteShare / costs::kLinkRate});
  if (remoteShare > 0) {
    step.latency += costs::kLinkLatency;
    step.uses.emplace_back(device, LinkIn);
  }
  bool isCommunication = remoteShare > 0 || cursor().isUrgent;
  (isCommunication ? step.communicates : step.computes) = 1U << device;
  add(std::move(step));
}

void addCopy(int fromDevice, int toDevice, uint64_t sizeBytes) {
  if (!isOn())
    return;
  Step step{.latency = costs::kKernel};
  auto size = static_cast<double>(sizeBytes);
  if (fromDevice == toDevice) {
    step.seconds = 2 * size / costs::kMemoryRate;
    step.uses = {{toDevice, Cores}};
    (cursor().isUrgent ? step.communicates : step.computes) = 1U << toDevice;
  } else if (fromDevice == kHost || toDevice == kHost) {
    int device = std::max(fromDevice, toDevice);
    step.seconds = size / costs::kHostLinkRate;
    step.uses = {{device, toDevice == kHost ? HostOut : HostIn}};
    step.communicates = 1U << device;
  } else {
    step.seconds = size / costs::kLinkRate;
    step.uses = {{fromDevice, LinkOut}, {toDevice, LinkIn}};
    step.communicates = 1U << fromDevice | 1U << toDevice;
  }
  add(std::move(step));
}

void addGraphLaunch() {
  if (isOn())
    add({.latency = costs::kGraph});
}

void join(std::span<const Point> points) {
  if (isOn())
    add({}, points);
}

Point addRecord() { return isOn() ? add({}) : nullptr; }

void addWait(const Point &point) {
  if (!isOn() || !point)
    return;
  // The event is on its way while the stream does its earlier work.
  auto arrival = std::make_shared<Step>();
  if (point->end)
    arrival->earliest = *point->end + costs::kLinkLatency;
  else
    arrival->latency = costs::kLinkLatency;
  Simulation::order(point, arrival);
  simulation().release(arrival);
  add({}, {&arrival, 1});
}

void addCollective(std::span<const std::string> announces,
                   std::span<const std::string> awaits, int hops,
                   double sizeBytes) {
  if (!isOn())
    return;
  // The first of an announcement's two ends makes it, and the second takes it.
  auto find = [](const std::string &key) {
    auto &known = simulation().announcements;
    if (auto found = known.extract(key))
      return found.mapped();
    return known[key] = std::make_shared<Step>();
  };
  int device = cursor().device;
  Point start = add({.occupies = 1U << device});
  for (const std::string &key : announces)
    Simulation::order(start, find(key));
  std::vector<Point> peers;
  for (const std::string &key : awaits)
    peers.push_back(find(key));
  add({.latency = costs::kCollective + hops * costs::kHop,
       .seconds = sizeBytes / costs::kLinkRate,
       .uses = {{device, LinkOut}, {device, LinkIn}},
       .communicates = 1U << device,
       .vacates = 1U << device},
      peers);
}

} // namespace weir::emulator::simulated

using namespace weir::emulator;

WEIR_EXPORT void weirDoubleSetWork(const char *kernel, double operations,
                                   double sizeBytes, bool usesTensorCores) {
  std::scoped_lock lock(state().mutex);
  simulated::simulation().kernels[kernel] = {operations, sizeBytes,
                                             usesTensorCores};
}

WEIR_EXPORT double weirDoubleSeconds(const char *name) {
  std::scoped_lock lock(state().mutex);
  const auto &it = simulated::simulation();
  const std::map<std::string_view, double> totals = {
      {"now", simulated::hostTime()},
      {"computing", it.computing},
      {"communicating", it.communicating},
      {"overlapped", it.overlapped}};
  if (!totals.contains(name))
    violation("the clock has no total called ", name);
  return totals.at(name);
}
