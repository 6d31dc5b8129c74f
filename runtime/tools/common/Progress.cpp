#include "runtime/tools/common/Progress.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include <unistd.h>

namespace weir {
namespace {

using namespace std::chrono_literals;

constexpr const char *kEraseLine = "\r\033[K";

} // namespace

Progress::Progress(std::function<std::string()> describe)
    : describe(std::move(describe)) {
  const char *terminal = std::getenv("TERM");
  if (::isatty(STDERR_FILENO) && terminal &&
      std::string_view(terminal) != "dumb")
    thread = std::thread([this] { keepShowing(); });
}

void Progress::clear() {
  std::scoped_lock lock(mutex);
  quietSince = Clock::now();
  if (std::exchange(isShown, false))
    std::fputs(kEraseLine, stderr);
}

void Progress::stop() {
  if (!thread.joinable())
    return;
  {
    std::scoped_lock lock(mutex);
    isStopped = true;
  }
  stopped.notify_one();
  thread.join();
  clear();
}

void Progress::keepShowing() {
  Clock::time_point start = Clock::now();
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, 200ms, [&] { return isStopped; })) {
    Clock::time_point now = Clock::now();
    if (now - quietSince < 1s)
      continue;
    std::fprintf(stderr, "%s%s (%d s)", kEraseLine, describe().c_str(),
                 static_cast<int>((now - start) / 1s));
    isShown = true;
  }
}

} // namespace weir
