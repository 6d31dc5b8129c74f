//===- MergedKernel.h - One kernel that runs several dispatches -----------===//

#pragma once

#include "compiler/Codegen/Gpu/Kernels.h"
#include "llvm/ADT/MapVector.h"

namespace weir::codegen::gpu {

/// The lengths of shared arrays, by their element type and by their rank in
/// length among the arrays of that type. Members that have one key in common
/// use one array, in turn.
using SharedArrays = llvm::MapVector<std::pair<Type, unsigned>, int64_t>;

/// What the kernel of one dispatch takes.
struct Footprint {
  Footprint(fusion::DispatchOp dispatch, const Kernel &kernel);

  int64_t workgroups;
  SharedArrays arrays;
  /// For each operand: whether the kernel only loads from it.
  SmallVector<bool> isLoaded;
  /// For each result: `getSlotBytes`, or zero if the kernel does more to it
  /// than store.
  SmallVector<int64_t> slotBytes;
};

/// Which workgroups run each member of a `codegen.merged`, and what they share.
struct MergedLayout {
  MergedLayout(ArrayRef<fusion::DispatchOp> members,
               ArrayRef<int64_t> prologues, ArrayRef<Footprint> footprints);

  int64_t countSharedBytes() const;

  /// A branch is a range of workgroups. This has the start of each, and then
  /// the end of the last.
  SmallVector<int64_t> starts = {0};
  /// For each member, the branches that run it, as bits. Only a prologue has
  /// several.
  SmallVector<uint64_t> branches;
  SharedArrays arrays;
  /// The results of prologues that members read, each with its slots' bytes.
  llvm::MapVector<Value, int64_t> handoffs;
};

/// The bytes that each binding of `dispatch` is aligned to.
SmallVector<int64_t> getAlignments(fusion::DispatchOp dispatch);
/// What the kernel of `dispatch` would take with `config`, if that fits.
std::optional<Footprint> emitOnTrial(fusion::DispatchOp dispatch,
                                     GpuConfigAttr config,
                                     const Machine &machine,
                                     const CudaInstructions &cuda);

LogicalResult mergeLaunches(Target &target, const CudaInstructions &cuda);

/// Emits each member as a kernel of its own, and splices those together.
void emitMerged(GpuBuilder &b, Evaluator &evaluator,
                function_ref<void(fusion::DispatchOp, Kernel &)> emitMember);

} // namespace weir::codegen::gpu
