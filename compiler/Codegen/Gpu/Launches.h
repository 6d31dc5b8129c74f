//===- Launches.h - The kernels that one dispatch takes -------------------===//
// Workgroups cannot wait for each other, so a long sort or sum takes several
// launches, which hand their work on in scratch tensors.

#pragma once

#include "compiler/Codegen/Common/Evaluator.h"
#include "compiler/Codegen/Gpu/Backend.h"
#include "compiler/Codegen/Gpu/GpuBuilder.h"

namespace weir::codegen::gpu {

/// On a dispatch: the bytes that each of its bindings is aligned to.
inline constexpr StringLiteral kAlignmentsAttr = "weir.alignments";

/// Names a tensor that one launch writes and later ones read.
using Scratch = unsigned;

/// What the code of one launch is written with.
struct Launch {
  GpuBuilder &b;
  Evaluator &evaluator;
  /// The scratch tensors that it was given.
  ArrayRef<Buffer> reads, writes;
};

class Launches {
public:
  Launches(fusion::DispatchOp dispatch, std::string name);

  fusion::DispatchOp getDispatch() const { return dispatch; }
  Type getOffsetType() const { return offsetType; }

  Scratch addScratch(Type type, int64_t size);

  /// Adds a launch that may read the dispatch's inputs. The last one writes no
  /// scratch, but the dispatch's results.
  void add(ArrayRef<Scratch> reads, ArrayRef<Scratch> writes,
           function_ref<void(Launch)> emit);
  void add(function_ref<void(Launch)> emit) { add({}, {}, emit); }

  /// Hands over each launch's kernel.
  void takeKernels(std::vector<Kernel> &kernels, std::vector<KernelCode> &code);

  /// Gives each launch a dispatch, in place of `equal`, which is written like
  /// the first. The bodies of the new ones only stand in for their kernels.
  SmallVector<fusion::DispatchOp> expand(fusion::DispatchOp equal) const;

private:
  struct Entry {
    SmallVector<Scratch> reads, writes;
    Kernel kernel;
    KernelCode code;
  };

  fusion::DispatchOp dispatch;
  std::string name;
  Type offsetType;
  SmallVector<RankedTensorType> scratchTypes;
  std::vector<Entry> entries;
};

} // namespace weir::codegen::gpu
