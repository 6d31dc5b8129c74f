//===- Quiet.h - Whether the process has come to rest ---------------------===//

#pragma once

namespace weir::emulator {

/// Whether all threads of this process but the caller are blocked. A thread
/// that only lacks a core is not, so the machine's load does not matter.
bool areOtherThreadsAsleep();

} // namespace weir::emulator
