//===- Configure.h - Choose each GPU kernel's emitter and tiles -----------===//

#pragma once

#include "compiler/Codegen/Gpu/IterationSpace.h"
#include "compiler/Codegen/Target.h"

namespace weir::codegen::gpu {

GpuConfigAttr chooseConfig(fusion::DispatchOp dispatch, const Machine &machine);

/// How much of each of `rows` a group of threads reduces, or scans. With less
/// than `length`, that takes a further launch.
int64_t chooseRowBlock(const Machine &machine, int64_t rows, int64_t length);
int64_t chooseScanBlock(const Machine &machine, int64_t rows, int64_t length);

/// How many runs of `run` a launch merges, where `length` elements are left of
/// each line of `sort`. One means that it sorts each `tile` of them anew.
int64_t chooseWays(const Machine &machine, const SortSpace &sort, int64_t tile,
                   int64_t length, int64_t run);

} // namespace weir::codegen::gpu
