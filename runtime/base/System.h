//===- System.h - Small helpers over the operating system -----------------===//

#pragma once

#include "runtime/base/Status.h"

#include <chrono>
#include <cstddef>
#include <span>
#include <vector>

namespace weir {

/// The error in `errno`, as "`action` '`object`': reason".
Status systemError(std::string_view action, std::string_view object);

/// The value of a string of only decimal digits, or nothing for other text.
std::optional<uint64_t> parseUnsigned(std::string_view text);

/// The parts of `text` between separators: always at least one.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Owns a file descriptor, or a negative number. Failures are left in `errno`.
class Descriptor {
public:
  explicit Descriptor(int number) : number(number) {}
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor() { close(); }

  explicit operator bool() const { return number >= 0; }
  int get() const { return number; }
  bool writeAll(std::span<const std::byte> bytes) const;
  bool close();

private:
  int number;
};

/// Reads a short file from `/proc` or `/sys`, without its last newline. Empty
/// on failure.
std::string readSetting(const std::string &path);

/// Tells the core that this thread is spinning.
inline void relaxCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Gives the core to another thread, if one is ready to run on it.
void yieldCpu();

/// Polls `isDone` for at most `limit`, and says whether it became true. After
/// `holdFor`, the core is offered to other threads between polls.
template <typename Predicate>
bool spinUntil(Predicate isDone, std::chrono::nanoseconds limit,
               std::chrono::nanoseconds holdFor) {
  constexpr int kPollsPerClockRead = 16;
  if (isDone())
    return true;
  auto start = std::chrono::steady_clock::now();
  for (std::chrono::nanoseconds elapsed{}; elapsed < limit;
       elapsed = std::chrono::steady_clock::now() - start) {
    if (elapsed >= holdFor)
      yieldCpu();
    for (int i = 0; i < kPollsPerClockRead; ++i) {
      if (isDone())
        return true;
      relaxCpu();
    }
  }
  return false;
}

} // namespace weir
