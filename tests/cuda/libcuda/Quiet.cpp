#include "tests/cuda/libcuda/Quiet.h"

#include <array>
#include <filesystem>
#include <string_view>

#include <fcntl.h>
#include <unistd.h>

namespace weir::emulator {

static bool isAsleep(const std::filesystem::path &task) {
  // The state follows the thread's name, as in `12 (weir-queue) S`.
  std::array<char, 48> text{};
  int file = ::open((task / "stat").c_str(), O_RDONLY | O_CLOEXEC);
  ssize_t size = file < 0 ? 0 : ::read(file, text.data(), text.size() - 1);
  if (file >= 0)
    ::close(file);
  size_t end = std::string_view(text.data()).rfind(')');
  return size > 0 && end + 2 < text.size() && text[end + 2] == 'S';
}

bool areOtherThreadsAsleep() {
  std::string own = std::to_string(::gettid());
  // During one pass, a thread may wake an earlier one and then fall asleep.
  for (int pass = 0; pass < 2; ++pass)
    for (const auto &task :
         std::filesystem::directory_iterator("/proc/self/task"))
      if (task.path().filename() != own && !isAsleep(task.path()))
        return false;
  return true;
}

} // namespace weir::emulator
