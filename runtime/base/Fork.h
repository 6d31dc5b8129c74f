//===- Fork.h - What the child of a fork may do with what it inherits -----===//
// The child has a copy of every object, but only the thread that forked. So
// work in flight never ends there, a mutex may stay locked for ever, and
// joining a thread hangs. Objects that rely on threads refuse to be used in the
// child, and are never destroyed there.

#pragma once

#include "runtime/base/Status.h"

#include <mutex>

#include <pthread.h>

namespace weir {

/// Records which process made an object, to detect its use after a fork.
class ProcessStamp {
public:
  ProcessStamp();

  bool isInherited() const;
  /// `Unavailable` in the child of a fork. `subject` is as in "this tensor".
  Status check(std::string_view subject) const;

private:
  uint32_t generation;
};

/// Makes `fork` wait for a global mutex, so that the child finds the mutex free
/// and the guarded data consistent. Call it once, to initialise a global.
template <std::mutex &Mutex>
int holdAcrossFork() {
  auto unlock = [] { Mutex.unlock(); };
  return ::pthread_atfork([] { Mutex.lock(); }, unlock, unlock);
}

} // namespace weir
