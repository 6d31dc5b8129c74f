//===- Exit.h - Ends work on GPUs before the process exits ----------------===//
// `exit` runs the destructors of a driver's globals while other threads go on,
// and a thread that is inside the driver then crashes. So once a GPU's driver
// is in use, `exit` first stops all loops, and waits for the remaining work.

#pragma once

namespace weir {

/// Makes `exit` wait for the work in flight. Call it after a GPU's driver has
/// been loaded.
void drainAtExit();

/// Whether `exit` is waiting for work to end.
bool isDrainingAtExit();

/// A guard, held by work that may enter a driver, such as a submission or a
/// call of the C API. `exit` waits until no guard is left, for at most half a
/// minute.
class ExitDelay {
public:
  ExitDelay();
  ExitDelay(const ExitDelay &) : ExitDelay() {}
  ExitDelay &operator=(const ExitDelay &) = default;
  ~ExitDelay();

  /// Whether `exit` has gone ahead on another thread. The work must not start.
  static bool isTooLate();
};

} // namespace weir
