//===- Kernels.h - The CPU's emitters, and the loops that they share ------===//

#pragma once

#include "compiler/Codegen/Common/Evaluator.h"
#include "compiler/Codegen/Target.h"
#include "compiler/Dialects/Codegen/CodegenOps.h"

namespace weir::codegen::cpu {

using fusion::DispatchOp;
using llvm::divideCeilSigned;

/// Null unless `op` is a dispatch that is configured for the CPU.
inline CpuConfigAttr getConfig(Operation *op) {
  return op->getAttrOfType<CpuConfigAttr>("config");
}

/// Configures each dispatch that has no configuration. Without `mayPrepack`,
/// weights are taken in the layouts that they already have.
void configureDispatches(Target &target, bool mayPrepack);

/// What an emitter works with.
struct KernelContext {
  /// Cuts `ranges` into blocks, one for each workgroup, and returns this
  /// workgroup's. Threads take consecutive workgroups, so blocks that differ
  /// only in the last dimension share a cache. If a range has an end, the live
  /// blocks are dealt out evenly, and what follows runs for each in turn.
  SmallVector<Span> distribute(ArrayRef<Span> ranges, ArrayRef<int64_t> block);
  /// The same for the configuration's `workgroup`.
  SmallVector<Span> distribute(ArrayRef<Span> ranges) {
    return distribute(ranges, config.getWorkgroup());
  }

  KernelBuilder &b;
  Evaluator &evaluator;
  DispatchOp dispatch;
  CpuConfigAttr config;
  const Machine &machine;
  Value workgroupId;
  int64_t workgroupCount = 1;
};

// One function for each `CpuEmitter`.
void emitLoop(KernelContext &context);
void emitTranspose(KernelContext &context);
void emitRows(KernelContext &context);
void emitGemm(KernelContext &context);
void emitImplicitGemm(KernelContext &context);
void emitWinograd(KernelContext &context);
void emitAttention(KernelContext &context);
void emitSort(KernelContext &context);
void emitTopK(KernelContext &context);
void emitScatter(KernelContext &context);
void emitRepack(KernelContext &context);
void emitWinogradFilters(KernelContext &context);

/// The type of the dispatch's operand for `input`, which may have a layout.
inline RankedTensorType getStoredType(BlockArgument input) {
  return typeOf(
      input.getOwner()->getParentOp()->getOperand(input.getArgNumber()));
}

/// Some rows of a matrix in memory.
struct Matrix {
  /// In scratch memory. Rows are an odd number of vectors apart, so that they
  /// fall in different cache sets.
  static Matrix allocate(KernelBuilder &b, Type type, const Span &rows,
                         int64_t columns) {
    int64_t lanes = b.getWidth(type);
    int64_t stride = (divideCeilSigned(columns, lanes) | 1) * lanes;
    return {b.allocate(type, rows.getMaxLength() * stride),
            [=](const Index &row, const Index &column) {
              return (row - rows.begin) * stride + column;
            }};
  }

  Value load(KernelBuilder &b, const Index &row, const Index &column) const {
    return b.load(buffer, locate(row, column));
  }
  void store(KernelBuilder &b, const Index &row, const Index &column,
             Value value) const {
    b.store(buffer, locate(row, column), value);
  }
  Matrix skipColumns(const Index &count) const {
    return {buffer, [=, *this](const Index &row, const Index &column) {
              return locate(row, column + count);
            }};
  }

  Buffer buffer;
  std::function<Index(Index, Index)> locate;
};

/// Tells LLVM that every vector register is overwritten here. Left alone, LLVM
/// keeps the epilogue's constants in registers, and spills the accumulators.
void clobberRegisters(KernelBuilder &b, const Machine &machine);

/// Calls `body` for each row and each vector of `lanes` columns.
void forEachVector(KernelBuilder &b, const Span &rows, const Span &columns,
                   int64_t lanes, function_ref<void(Index, Index)> body);

/// Fills `target`, whose columns must be contiguous, with what `get` gives. If
/// `get` is cheaper along rows, blocks are transposed in registers.
void copyMatrix(KernelBuilder &b, const Span &rows, const Span &columns,
                function_ref<Value(Index, Index)> get, const Matrix &target);

/// Vectors of `lanes` run along the last `dims` dimensions, collapsed into one.
struct Vectorization {
  /// The rows and the columns of `box` when it is collapsed.
  std::array<Span, 2> collapse(KernelBuilder &b, const Box &box) const {
    return {b.countLive(box.dropBack(dims)), b.cover(box.takeBack(dims))};
  }
  void emit(KernelBuilder &b, const Box &box, const Span &rows,
            const Span &columns, function_ref<void(Point)> body) const;

  int64_t dims, lanes;
};

/// The candidates for `box`, with registers of `width` lanes. Vectors of
/// `wideLanes` are among them, unless that is zero.
SmallVector<Vectorization> listVectorizations(const Box &box, int64_t width,
                                              int64_t wideLanes = 0);

/// Emits an inner loop over `box`, vectorised as suits the strides of `body`.
void vectorLoop(KernelBuilder &b, const Box &box,
                function_ref<void(Point)> body);

/// The work of the `loop` emitter at a point of `getLoopShape`.
void emitLoopBody(Evaluator &evaluator, const Point &point);

/// The dimension of the result that is contiguous in the operand, if the
/// `transpose` emitter can tile `op`.
std::optional<int64_t> getTransposedDim(stablehlo::TransposeOp op);

} // namespace weir::codegen::cpu
