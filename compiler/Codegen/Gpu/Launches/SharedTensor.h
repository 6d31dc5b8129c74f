//===- SharedTensor.h - Move a kernel's binding to shared memory ----------===//

#pragma once

#include "compiler/Codegen/Gpu/GpuBuilder.h"

namespace weir::codegen::gpu {

/// The loads and stores that reach a kernel's `binding`. Nothing if any other
/// op does.
std::optional<SmallVector<Operation *>> findAccesses(Value binding);

/// How many bytes of a tensor one word of shared memory can hold, if `stores`
/// write it. A thread stores whole words, so lone narrow elements get one each.
int64_t getSlotBytes(ArrayRef<Operation *> stores, int64_t elementBytes);

/// A copy of a tensor in shared memory, as an array of 32-bit words.
struct SharedTensor {
  /// Makes `load` read this copy instead.
  void redirect(LLVM::LoadOp load) const;
  /// Adds a store that does to this copy what `store` does to the tensor.
  void mirror(LLVM::StoreOp store) const;

  Buffer words;
  int64_t slotBytes;
};

} // namespace weir::codegen::gpu
