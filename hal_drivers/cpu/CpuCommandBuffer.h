//===- CpuCommandBuffer.h - Commands, as loops over workgroups ------------===//
// The commands between two barriers form a wave. All the workgroups of a wave
// are numbered in one sequence and run as one parallel loop, so small commands
// run side by side, and a barrier is merely the end of a loop.

#pragma once

#include "hal_drivers/cpu/CpuExecutable.h"
#include "hal_drivers/cpu/Executor.h"

namespace weir::hal::cpu {

/// The result refers to `executor` and to the code in `executable`.
Result<Ref<CommandBuffer>> recordCommands(Executor &executor,
                                          const CpuExecutable *executable,
                                          std::span<const Command> commands);

} // namespace weir::hal::cpu
