//===- Kernels.h - The GPU's loops for each kind of dispatch --------------===//

#pragma once

#include "compiler/Codegen/Gpu/Launches.h"
#include "compiler/Codegen/Gpu/Product.h"

namespace weir::codegen::gpu {

// LoopKernels.cpp
void emitLoop(Launch launch);
void emitUpdate(Launch launch, stablehlo::DynamicUpdateSliceOp op);

// ReduceKernels.cpp
void emitRows(Launch launch, stablehlo::ReduceOp first);
void emitColumns(Launch launch, stablehlo::ReduceOp op);

// ProductKernels.cpp
void emitProduct(Launches &launches, Product product, const Backend &backend);

// SortKernels.cpp
void emitSort(Launches &launches, stablehlo::SortOp op);
void emitTopK(Launches &launches, chlo::TopKOp op);

// ScatterKernels.cpp
void emitScatter(Launches &launches, stablehlo::ScatterOp op);

} // namespace weir::codegen::gpu
