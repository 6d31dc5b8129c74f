//===- Clock.h - Simulated time, for the setting `clock=1` ----------------===//
// As a stream's thread does its work, it describes each piece to the clock as a
// step. The clock plays the steps on a model of a node of GPUs, and the host
// sees an event only once the clock has passed it.
//
// The clock advances only while every thread of the process sleeps, and stops
// at the first event that the host is waiting for. So whatever the host does
// next is known to depend on that event, and whatever it did before does not,
// however the operating system ran the threads.
//
// Call these functions with the state's mutex held. Unless the clock is on,
// they do nothing.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace weir::emulator::simulated {

struct Step;
/// The end of a step. Null is a time that has passed.
using Point = std::shared_ptr<Step>;

/// Where the thread of a stream is in its work.
struct Cursor {
  int device = 0;
  bool isUrgent = false;
  /// When the host queued the work, in seconds.
  double queuedAt = 0;
  /// The next step starts after this one.
  Point last;
};
/// The calling thread's cursor.
Cursor &cursor();

// For the host's threads, each of which has a time of its own.

double hostTime();
/// Adds the cost of a function of the API to this thread's time.
void charge(std::string_view function);
/// This thread uses what another made at `time`, so it cannot be earlier.
void catchUp(double time);

/// A recording of an event, which the host may wait for.
class Signal {
public:
  virtual ~Signal() = default;
  /// Wakes the threads that wait for the signal.
  virtual void notify() = 0;

  /// Set by the stream's thread when it gets to the recording.
  Point point;
  double watchedFrom = 0;
  bool isWatched = false, isSeen = false;
};
/// Whether the host sees `point` yet. If not, or if the stream has yet to set
/// it, the clock will stop when the host can see it.
bool poll(const std::shared_ptr<Signal> &signal, bool hasPoint);

// For a stream's thread. Each adds steps at the cursor.

/// `remoteShare` is the share of the kernel's buffers that other GPUs hold.
void addKernel(const std::string &name, double remoteShare);
inline constexpr int kHost = -1;
void addCopy(int fromDevice, int toDevice, uint64_t sizeBytes);
void addGraphLaunch();
/// Moves the cursor past all of `points`, at no cost.
void join(std::span<const Point> points);
/// Gives the end of all that came before.
Point addRecord();
void addWait(const Point &point);
/// A kernel of NCCL, which waits for its peers and then takes `hops` hops and
/// moves `sizeBytes` over its GPU's links. It announces itself under each of
/// `announces`, and waits for an announcement under each of `awaits`.
void addCollective(std::span<const std::string> announces,
                   std::span<const std::string> awaits, int hops,
                   double sizeBytes);

} // namespace weir::emulator::simulated
