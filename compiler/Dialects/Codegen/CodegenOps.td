//===- CodegenOps.td - The codegen dialect --------------------------------===//

include "compiler/Dialects/Codegen/CpuConfig.td"
include "compiler/Dialects/Codegen/GpuConfig.td"
include "compiler/Dialects/Codegen/GpuOps.td"
