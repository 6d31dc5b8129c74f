//===- Progress.h - A line that shows that long work goes on --------------===//

#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace weir {

/// Keeps one line on standard error up to date while the object lives, but only
/// on a terminal, and only once the work has taken a second.
class Progress {
public:
  /// `describe` is called from another thread.
  explicit Progress(std::function<std::string()> describe);
  ~Progress() { stop(); }

  /// Erases the line to make room for other output, and keeps it away for a
  /// second. Any thread may call this.
  void clear();
  /// Removes the line for good.
  void stop();

private:
  using Clock = std::chrono::steady_clock;

  void keepShowing();

  const std::function<std::string()> describe;
  std::mutex mutex;
  std::condition_variable stopped;
  Clock::time_point quietSince = Clock::now();
  bool isShown = false, isStopped = false;
  std::thread thread;
};

} // namespace weir
