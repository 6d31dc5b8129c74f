//===- DriverRegistry.h - The drivers that a build links in ---------------===//
// The runtime knows no driver by name. It only declares these two functions;
// `hal_drivers` defines them, and whoever links the runtime links that too.

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/hal/Driver.h"

namespace weir::hal {

/// The list to pass to `openDevices`. A listed driver may have no devices.
std::span<const Driver> builtInDrivers();

/// Connects the processes of the `MPI_Comm` that `mpiCommunicator` points to,
/// or if that is null, all that were launched with this process. Returns null
/// for a process that was started by itself, which needs no MPI.
Result<Ref<Communicator>> connectProcesses(const void *mpiCommunicator,
                                           std::chrono::nanoseconds timeout);

} // namespace weir::hal
