#include "runtime/base/Fork.h"

namespace weir {
namespace {

/// How many forks lie between the first process and this one. Unlike a process
/// id, it takes no system call to read, and is never reused by a descendant.
uint32_t currentGeneration = 0;

[[maybe_unused]] const int kRegistered =
    ::pthread_atfork(nullptr, nullptr, [] { ++currentGeneration; });

} // namespace

ProcessStamp::ProcessStamp() : generation(currentGeneration) {}

bool ProcessStamp::isInherited() const {
  return generation != currentGeneration;
}

Status ProcessStamp::check(std::string_view subject) const {
  if (!isInherited())
    return {};
  return makeError(ErrorCode::Unavailable, subject,
                   " cannot be used in a forked child, since it needs threads "
                   "of the parent process; start the child with exec or spawn, "
                   "or fork earlier");
}

} // namespace weir
