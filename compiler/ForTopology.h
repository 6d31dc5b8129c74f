//===- ForTopology.h - Compiling for devices that are elsewhere -----------===//

#pragma once

#include "compiler/Compile.h"
#include "compiler/Cost/Machine.h"
#include "runtime/schema/Module_generated.h"
#include "runtime/topology/Topology.h"

namespace weir {

/// Chooses what the command line left open: the targets, the newest CPU and
/// CUDA architectures that all devices can run, and `--split auto`.
Status chooseOptions(const topology::Topology &topology,
                     CompileOptions &options);

/// Gives `machine` the sizes that its target's devices list, the least of each.
void describeMachine(const topology::Topology &topology, Machine &machine);

/// Fails if the module would be refused when it is loaded on those devices, for
/// their number, their drivers, their capabilities or a call's memory.
Status checkFit(const topology::Topology &topology,
                const schema::ModuleT &module);

} // namespace weir
