//===- Guards.h - The HAL's guards, as conditional nodes of a graph -------===//
// A guard is two nodes: a kernel that sets a condition from the guard's byte,
// and an IF node whose body has the commands behind the guard.

#pragma once

#include "hal_drivers/cuda/CudaExecutable.h"

namespace weir::hal::cuda {

/// Loads the kernel that sets a condition, which takes the byte's address and
/// the condition. Null if the driver has no conditional nodes.
Ref<const CudaExecutable> loadGuardKernel(const Ref<const Context> &context);

/// `CUgraphConditionalHandle`, which older toolkits do not declare.
using Condition = CUdeviceptr;

// These two need the context to be current, and the kernel to have loaded.

Result<Condition> addCondition(CUgraph graph, CUcontext context);
/// Adds an IF node behind `node`, and sets `node` to it. Returns the node's
/// empty body, which the node owns.
Result<CUgraph> addIfNode(CUgraph graph, CUcontext context, Condition condition,
                          CUgraphNode &node);

} // namespace weir::hal::cuda
