//===- RowKernel.cpp - Reductions of rows, and the ops around them --------===//
// A softmax or a norm makes several passes over a row. Doing them all before
// the next row keeps the row in L1.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Kernels.h"

namespace weir::codegen::cpu {
namespace {

using namespace stablehlo;

/// Ops that work row by row, as in a softmax or a norm.
struct RowProgram {
  /// Makes each pass over `rows` that `outputs` need, as `config` says. Then
  /// calls `epilogue` for each row, where the evaluator gives outputs cheaply.
  void emit(Evaluator &evaluator, CpuConfigAttr config, const Span &rows,
            function_ref<void(Index)> epilogue) const;

  SmallVector<Operation *> ops;
  ValueRange outputs;
  /// A row, and the part of it that any pass needs.
  Box row;
  /// The point of a value for a row and a point of `row`. The last is
  /// empty for a reduction's result.
  std::function<Point(Value, Index, ArrayRef<Index>)> locate;
};

/// The costly values that several passes need, and so are worth keeping.
DenseSet<Value> findKeptValues(const RowProgram &program) {
  DenseSet<Value> kept;
  auto reduce = llvm::find_if(program.ops, llvm::IsaPred<ReduceOp>);
  int64_t elements = countElements((*reduce)->getOperand(0));

  // The one pass that computes each value, or null if there are several.
  DenseMap<Value, const void *> passOf;
  auto need = [&](ValueRange values, const void *pass) {
    for (Value value : values)
      if (countElements(value) == elements &&
          passOf.try_emplace(value, pass).first->second != pass)
        passOf[value] = nullptr;
  };
  need(program.outputs, &program);
  for (Operation *op : llvm::reverse(program.ops)) {
    auto found = passOf.find(op->getResult(0));
    if (isa<ReduceOp>(op)) {
      need(op->getOperands(), op);
    } else if (found != passOf.end() &&
               (isElementwise(op) || isa<ReshapeOp>(op))) {
      bool keeps = !found->second && isTranscendental(op);
      if (keeps)
        kept.insert(op->getResult(0));
      need(op->getOperands(), keeps ? op : found->second);
    }
  }
  return kept;
}

void RowProgram::emit(Evaluator &evaluator, CpuConfigAttr config,
                      const Span &rows,
                      function_ref<void(Index)> epilogue) const {
  KernelBuilder &b = evaluator.getBuilder();
  int64_t rowSize = row.getCapacity();
  DenseSet<Value> kept;
  if (rowSize > 1 && !config.getRecompute())
    kept = findKeptValues(*this);
  b.forEachPiece(rows, config.getTile()[0], [&](const Span &tile) {
    // Where earlier passes have left their values.
    SmallVector<std::pair<Value, Matrix>> stored;
    auto makePass = [&](function_ref<void(Index)> visit) {
      b.forEach(tile, [&](const Index &row) {
        for (const auto &[value, matrix] : stored) {
          // Grouping ensures that a row reads only its own reductions.
          Value total = kept.contains(value) ? nullptr : matrix.load(b, row, 0);
          evaluator.define(value, [=, &b](ArrayRef<Index> point) {
            Index column = linearize(point, shapeOf(value)) % rowSize;
            return total ? total : matrix.load(b, row, column);
          });
        }
        visit(row);
      });
    };
    for (Operation *op : ops) {
      bool isKept = kept.contains(op->getResult(0));
      if (!isKept && !isa<ReduceOp>(op))
        continue;
      Box box = isKept ? row : Box();
      auto matrices = llvm::map_to_vector(op->getResults(), [&](Value value) {
        Type type = getComputeType(typeOf(value).getElementType());
        return std::pair(value,
                         Matrix::allocate(b, type, tile, box.getCapacity()));
      });
      makePass([&](const Index &row) {
        vectorLoop(b, box, [&](const Point &inner) {
          for (auto &[value, matrix] : matrices)
            matrix.store(b, row, linearize(inner, box.shape),
                         evaluator.get(value, locate(value, row, inner)));
        });
      });
      stored.append(matrices);
    }
    makePass(epilogue);
  });
}

} // namespace

void emitRows(KernelContext &context) {
  Evaluator &evaluator = context.evaluator;
  auto first = cast<ReduceOp>(context.dispatch.getDominantOp());
  RowSpace space(context.dispatch);
  ArrayRef<int64_t> outerShape = space.rows.shape;
  Shape shape = joinDims(outerShape, space.row.shape);
  auto join = [&](const Index &row, ArrayRef<Index> inner) {
    Point point = delinearize(context.b.locate(space.rows, row), outerShape);
    llvm::append_range(point, inner);
    return point;
  };
  RowProgram program{
      llvm::to_vector(
          llvm::make_pointer_range(first->getBlock()->without_terminator())),
      evaluator.getOutputs(), space.row,
      [&](Value value, const Index &row, ArrayRef<Index> inner) {
        return reshapePoint(join(row, inner),
                            inner.empty() ? outerShape : ArrayRef(shape),
                            shapeOf(value));
      }};

  Span rows = context.distribute(context.b.countLive(space.rows))[0];
  program.emit(evaluator, context.config, rows, [&](const Index &row) {
    evaluator.storeResults(join(row, {}), outerShape);
    if (space.row.getCapacity() > 1)
      vectorLoop(context.b, space.row, [&](const Point &inner) {
        evaluator.storeResults(join(row, inner), shape);
      });
  });
}

} // namespace weir::codegen::cpu
