//===- Configure.h - Choose each GPU kernel's emitter and tiles -----------===//

#pragma once

#include "compiler/Codegen/Gpu/IterationSpace.h"
#include "compiler/Codegen/Target.h"

namespace weir::codegen::gpu {

GpuConfigAttr chooseConfig(fusion::DispatchOp dispatch, const Machine &machine);

} // namespace weir::codegen::gpu
