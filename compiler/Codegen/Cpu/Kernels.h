//===- Kernels.h - The CPU's loops for each kind of dispatch --------------===//

#pragma once

#include "compiler/Codegen/Common/Evaluator.h"
#include "compiler/Cost/Machine.h"

namespace weir::codegen::cpu {

inline constexpr int64_t kCacheLineBytes = 64;
/// A tensor of more bytes than this may well not be in the second cache.
inline constexpr int64_t kDistantBytes = 1 << 17;

/// The type that the dispatch has for `input`, which may have a layout.
inline RankedTensorType getStoredType(BlockArgument input) {
  return typeOf(
      input.getOwner()->getParentOp()->getOperand(input.getArgNumber()));
}

/// Some rows of a matrix in memory.
struct Matrix {
  /// In scratch memory. An odd number of vectors apart, the rows fall in
  /// different sets of the cache.
  static Matrix allocate(KernelBuilder &b, Type type, const Span &rows,
                         int64_t columns) {
    int64_t lanes = b.getWidth(type);
    int64_t stride = (llvm::divideCeilSigned(columns, lanes) | 1) * lanes;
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

/// The workgroups that a kernel's work is divided among.
class Grid {
public:
  explicit Grid(Value workgroup) : workgroup(workgroup) {}

  /// Has a workgroup for each point of `shape`, and gives this one's. Threads
  /// take neighbouring workgroups, so the last dimension shares a cache.
  Point divide(KernelBuilder &b, ArrayRef<int64_t> shape) {
    size = product(shape);
    return delinearize(b.getPool().getVariable(size, workgroup), shape);
  }
  /// Divides `count` items, which take about `cycles` each.
  Span share(KernelBuilder &b, int64_t count, double cycles);

  int64_t getSize() const { return size; }

private:
  Value workgroup;
  int64_t size = 1;
};

/// How many of `count` items, of about `cycles` each, a workgroup should take.
int64_t getShare(int64_t count, double cycles);

/// Covers `shape` with vectors, in the way that suits `body` best.
void sweep(KernelBuilder &b, ArrayRef<int64_t> shape,
           function_ref<void(Point)> body);
/// The same over workgroups. It also tries vectors of `wideLanes`, if given.
void sweep(KernelBuilder &b, Grid &grid, ArrayRef<int64_t> shape,
           function_ref<void(Point)> body, int64_t wideLanes = 0);

/// Fills `target` with the elements that `get` gives, at `locate` of each row
/// and column. `locate` must keep columns next to each other; `get` may favour
/// either direction.
void copyMatrix(KernelBuilder &b, const Span &rows, const Span &columns,
                function_ref<Value(Index, Index)> get, const Buffer &target,
                function_ref<Index(Index, Index)> locate);

/// Ops that work row by row: the steps of a softmax or a norm.
struct RowProgram {
  /// Makes each pass that the `outputs` need over `rows`, and then calls
  /// `finish` for each row, in which the evaluator gives them cheaply.
  void run(Evaluator &evaluator, const Span &rows,
           function_ref<void(Index)> finish) const;

  SmallVector<Operation *> ops;
  ValueRange outputs;
  ArrayRef<int64_t> rowShape;
  /// The point of a value at a point of `rowShape`, or of a reduction's result.
  std::function<Point(Value, Index, ArrayRef<Index>)> locate;
  /// Called before each pass over a row, if it is set.
  std::function<void(Index)> enter;
};

void emitLoop(Evaluator &evaluator, Grid &grid);
/// For a result that has a layout.
void emitRepack(Evaluator &evaluator, Grid &grid);
void emitRows(Evaluator &evaluator, Grid &grid, stablehlo::ReduceOp first);
void emitUpdate(Evaluator &evaluator, Grid &grid,
                stablehlo::DynamicUpdateSliceOp op);
void emitScatter(Evaluator &evaluator, stablehlo::ScatterOp op);
void emitSort(Evaluator &evaluator, Grid &grid, stablehlo::SortOp op);
void emitTopK(Evaluator &evaluator, Grid &grid, chlo::TopKOp op);

/// Merges the dispatches of each attention into one.
void fuseAttention(ModuleOp module, const Machine &machine);
/// Gives each global that matrix products read the layout that they read best.
void packWeights(ModuleOp module, const Machine &machine);

} // namespace weir::codegen::cpu
