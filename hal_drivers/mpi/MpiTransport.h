//===- MpiTransport.h - Messages between processes, through Open MPI ------===//

#pragma once

#include "runtime/hal/Transport.h"

namespace weir::hal::mpi {

/// Loads Open MPI, or gives `Unavailable` and the reason. The transport works
/// on a duplicate of the `MPI_Comm` that `communicator` points to, or if that
/// is null, of `MPI_COMM_WORLD`. The transport initialises MPI unless the
/// application has, and then finalises it too.
Result<std::unique_ptr<Transport>> openTransport(const void *communicator);

} // namespace weir::hal::mpi
