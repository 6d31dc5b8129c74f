#include "runtime/base/System.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <system_error>

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

namespace weir {

Status systemError(std::string_view action, std::string_view object) {
  int number = errno;
  return makeError(number == ENOENT ? ErrorCode::NotFound : ErrorCode::System,
                   action, " '", object,
                   "': ", std::generic_category().message(number));
}

std::optional<uint64_t> parseUnsigned(std::string_view text) {
  uint64_t value = 0;
  const char *first = std::to_address(text.begin());
  const char *last = std::to_address(text.end());
  auto [end, error] = std::from_chars(first, last, value);
  if (error != std::errc() || end != last)
    return std::nullopt;
  return value;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (true) {
    size_t end = text.find(separator);
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos)
      return parts;
    text.remove_prefix(end + 1);
  }
}

bool Descriptor::writeAll(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    ssize_t count = ::write(number, bytes.data(), bytes.size());
    if (count >= 0)
      bytes = bytes.subspan(count);
    else if (errno != EINTR)
      return false;
  }
  return true;
}

bool Descriptor::close() {
  return number < 0 || ::close(std::exchange(number, -1)) == 0;
}

std::string readSetting(const std::string &path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(4096, '\0');
  ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : 0;
  text.resize(std::max<ssize_t>(size - 1, 0));
  return text;
}

void yieldCpu() { ::sched_yield(); }

} // namespace weir
