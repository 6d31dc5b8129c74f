//===- Panel.h - An operand's way to the tensor cores ---------------------===//

#pragma once

#include "compiler/Codegen/Gpu/Product.h"

namespace weir::codegen::ptx {

/// The steps of the depth that are in shared memory together.
inline constexpr int64_t kPanelDepth = 32;
/// The rows, and the steps, of what one `ldmatrix` loads.
inline constexpr int64_t kFragment = 16;

/// A block's rows, or columns, of one operand for `kPanelDepth` steps. Shared
/// memory has several stages of it, each in the order that the operand has in
/// global memory, so that it can be copied 16 bytes at a time.
class Panel {
public:
  struct Place {
    /// The batch, and the first row or column.
    Index batch, first;
    int64_t size;
    /// Where stage 0 lies, and the elements from one stage to the next.
    Buffer shared;
    int64_t start, stageStride;
  };

  Panel(gpu::GpuBuilder &b, Evaluator &evaluator, const gpu::Product &product,
        const gpu::Product::Side &side, Place place, Index thread,
        bool hasAsyncCopies);

  /// Starts to bring panel `number` to a stage. Past the last panel it may
  /// bring anything. What it gives must be passed to `finishCopy`.
  Values startCopy(const Index &number, const Index &stage);
  void finishCopy(const Index &stage, ValueRange pending);

  /// Four registers, each an 8x8 tile of the fragment at `free` and `step`. The
  /// second tile is the next in depth if `depthFirst`, and else the third is.
  Values loadFragment(const Index &stage, const Index &free, int64_t step,
                      bool depthFirst);

private:
  struct Source {
    Buffer buffer;
    Index offset;
    Point point;
  };

  std::optional<Source> locate(const Index &batch, const Index &wholeStep,
                               const Index &free);
  bool canCopyRuns(int64_t length);
  /// The step and the row or column at which each of the thread's runs starts.
  SmallVector<std::pair<Index, Index>> getOwnRuns() const;
  Value copyRun(const Index &step, const Index &free, const Index &target);
  Index getSharedOffset(const Index &stage, const Index &step,
                        const Index &free);

  gpu::GpuBuilder &b;
  Evaluator &evaluator;
  const gpu::Product &p;
  const gpu::Product::Side &side;
  Place place;
  Index thread;
  /// A thread copies runs of this many elements, which lie side by side in an
  /// input if `isDirect`, and otherwise come from the evaluator.
  int64_t runLength = 1;
  bool isDirect = false, isAsync = false;
};

} // namespace weir::codegen::ptx
