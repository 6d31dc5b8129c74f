//===- DriverRegistry.cpp - Lists the drivers of this build ---------------===//

#include "runtime/hal/DriverRegistry.h"

#include "hal_drivers/cpu/CpuDriver.h"
#include "hal_drivers/cuda/CudaDriver.h"
#include "hal_drivers/mpi/MpiTransport.h"
#include "hal_drivers/vulkan/VulkanDriver.h"

#include <cstdlib>

namespace weir::hal {

std::span<const Driver> builtInDrivers() {
  static const std::array drivers = {
      cpu::driver(),
#ifdef WEIR_HAS_CUDA
      cuda::driver(),
#endif
#ifdef WEIR_HAS_VULKAN
      vulkan::driver(),
#endif
  };
  return drivers;
}

static bool wasLaunchedWithOthers() {
  for (const char *variable : {"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"})
    if (const char *count = std::getenv(variable))
      return std::string_view(count) != "1";
  return std::getenv("PMIX_RANK") || std::getenv("PMI_RANK");
}

Result<Ref<Communicator>> connectProcesses(const void *mpiCommunicator,
                                           std::chrono::nanoseconds timeout) {
  if (!mpiCommunicator && !wasLaunchedWithOthers())
    return nullptr;
#ifdef WEIR_HAS_MPI
  WEIR_ASSIGN(auto transport, mpi::openTransport(mpiCommunicator));
  return Communicator::create(std::move(transport), timeout);
#else
  return makeError(ErrorCode::Unavailable,
                   "cannot join other processes: this build has no MPI");
#endif
}

} // namespace weir::hal
