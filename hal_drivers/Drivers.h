//===- Drivers.h - The drivers in this build ------------------------------===//

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/hal/Driver.h"

namespace weir::hal {

/// What to pass to `openDevices`. Being listed does not make one available.
std::span<const Driver> builtInDrivers();

/// Connects the processes of the `MPI_Comm` that `mpiCommunicator` points to,
/// or if that is null, all that were launched with this one. Null if this one
/// was started by itself, which needs no MPI.
Result<Ref<Communicator>> connectProcesses(const void *mpiCommunicator,
                                           std::chrono::nanoseconds timeout);

} // namespace weir::hal
