//===- Attention.cpp - A product whose left matrix is made on the spot ----===//
// A workgroup multiplies its block of queries by all keys, turns each row of
// scores into weights in scratch memory, and multiplies those by the values.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Dot.h"
#include "compiler/Codegen/Cpu/Multiplier.h"

namespace weir::codegen::cpu {
namespace {

using namespace stablehlo;

/// Wider heads would not fit in the cache with their keys and values.
constexpr int64_t kWidestHead = 512;
/// A block's scores should fit in the second cache. But each block copies the
/// keys and values, which needs enough rows to pay.
constexpr int64_t kBlockScores = 1 << 17, kFewestBlockRows = 48;

/// Follows one weight back to the score that it is made from.
class Trace {
public:
  Trace(const DenseSet<Value> &dependent, Value scores, Index key, int64_t keys)
      : dependent(dependent), scores(scores), key(std::move(key)), keys(keys) {}

  /// Whether `point` of `value` needs no scores but those of one row, and is
  /// itself either at `key` of a row, or the same for the whole of it.
  bool follow(Value value, const Point &point) {
    if (!dependent.contains(value))
      return true;
    if (auto [known, isNew] = points.try_emplace(value, point); !isNew)
      return known->second == point;
    if (value == scores)
      return true;
    Operation *op = value.getDefiningOp();
    Point source = point;
    if (isView(op)) {
      source = getOperandPoint(op, point);
    } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
      if (getRowSize(reduce) != keys ||
          llvm::any_of(reduce.getInitValues(),
                       [&](Value init) { return dependent.contains(init); }))
        return false;
      source = delinearize(linearize(point, shapeOf(value)) * keys + key,
                           shapeOf(op->getOperand(0)));
    } else if (!isElementwise(op)) {
      return false;
    }
    return llvm::all_of(op->getOperands(),
                        [&](Value operand) { return follow(operand, source); });
  }

  DenseMap<Value, Point> points;

private:
  const DenseSet<Value> &dependent;
  Value scores;
  Index key;
  int64_t keys;
};

class Attention : public Dot {
public:
  Attention(DotGeneralOp first, DotGeneralOp second, DenseSet<Value> dependent,
            const Machine &machine)
      : Dot(second, machine, dependent.contains(second.getRhs())), first(first),
        dependent(std::move(dependent)) {
    blockRows =
        std::clamp(kBlockScores / getDepth(), kFewestBlockRows, blockRows);
  }

  /// Finds which operand of the first product holds the keys.
  bool analyze();

  Left classifyLeft() const override { return Left::Computed; }
  Matrix getLeft(Evaluator &evaluator, const Index &batch,
                 const Span &someRows) const override;

  /// Where a value that depends on the scores lies, for one weight.
  Point locate(Value value, const Index &batch, const Index &row,
               const Index &key) const {
    return llvm::map_to_vector<4>(points.at(value), [&](const Index &index) {
      return index.substitute(anyWeight, {batch, row, key});
    });
  }

  /// The point of operand `number` of the first product, for one score.
  Point getOperandPoint(unsigned number, const Index &batch, const Index &row,
                        const Index &key, const Index &step) const {
    DotOperand side(first, number);
    Point score = locate(first->getResult(0), batch, row, key);
    Point point = side.getPoint(0, step, 0);
    ArrayRef<Index> free = ArrayRef(score).drop_front(side.batchDims.size());
    size_t count = side.freeDims.size();
    place(point, side.batchDims, ArrayRef(score).drop_back(free.size()));
    place(point, side.freeDims,
          number == 0 ? free.take_front(count) : free.take_back(count));
    return point;
  }

  DotGeneralOp first;
  unsigned keyOperand = 1;

private:
  DenseSet<Value> dependent;
  IndexPool pool;
  /// Variables for the batch, the row and the key, and `locate` for those.
  Point anyWeight;
  DenseMap<Value, Point> points;
};

/// The first product, with the batches and rows of the second.
class Scores : public Dot {
public:
  Scores(const Attention &attention, const Machine &machine)
      : Dot(attention.first, machine, attention.keyOperand == 0),
        attention(attention) {
    batches = attention.batches;
    rows = attention.rows;
  }

  Point getLeftPoint(const Index &batch, const Index &row,
                     const Index &step) const override {
    return attention.getOperandPoint(1 - attention.keyOperand, batch, row, 0,
                                     step);
  }
  Point getRightPoint(const Index &batch, const Index &step,
                      const Index &column) const override {
    Point point =
        attention.getOperandPoint(attention.keyOperand, batch, 0, 0, step);
    place(point, rightSide.freeDims,
          delinearize(column, rightSide.getShape(rightSide.freeDims)));
    return point;
  }

private:
  const Attention &attention;
};

bool Attention::analyze() {
  int64_t keys = getDepth();
  anyWeight = pool.getPoint({batches, rows, keys});
  const Index &batch = anyWeight[0], &row = anyWeight[1], &key = anyWeight[2];
  Trace trace(dependent, first, key, keys);
  if (!trace.follow(leftSide.value, getLeftPoint(batch, row, key)))
    return false;
  points = std::move(trace.points);
  // No score may be computed twice, nor used by anything else.
  if (points.size() != dependent.size() || keys < lanes ||
      batches * rows * keys != countElements(first) || columns > kWidestHead ||
      getSumType(first.getType().getElementType()) != sumType)
    return false;
  for (auto &[value, point] : points) {
    Index position = linearize(point, shapeOf(value));
    bool isWhole = countElements(value) == countElements(first);
    if (isWhole ? position % keys != key : position.getStride(key) != 0)
      return false;
  }

  Index step = pool.getVariable(2);
  auto getPoint = [&](unsigned number, const Index &row, const Index &key) {
    return getOperandPoint(number, batch, row, key, step);
  };
  for (keyOperand = 0; keyOperand < 2; ++keyOperand) {
    Scores scores(*this, machine);
    if (scores.columns == keys && scores.getDepth() <= kWidestHead &&
        getPoint(keyOperand, row, key) ==
            scores.getRightPoint(batch, step, key) &&
        getPoint(1 - keyOperand, row, key) ==
            scores.getLeftPoint(batch, row, step))
      return true;
  }
  return false;
}

Matrix Attention::getLeft(Evaluator &evaluator, const Index &batch,
                          const Span &someRows) const {
  KernelBuilder &b = evaluator.getBuilder();
  Scores scores(*this, machine);
  int64_t keys = getDepth(), width = scores.getPanelColumns();
  Matrix matrix = Matrix::allocate(b, getComputeType(sumType), someRows,
                                   scores.getPanels() * width);
  Matrix queries = scores.getLeft(evaluator, batch, someRows);
  Multiplier multiplier(evaluator, scores);
  b.forEach(scores.getPanels(), [&](const Index &panel) {
    multiplier.multiply(batch, queries, someRows, panel,
                        matrix.skipColumns(panel * width));
  });

  // The weights take the place of the scores.
  Value score = scores.result, weight = leftSide.value;
  auto ops = llvm::filter_to_vector(
      llvm::make_pointer_range(*first->getBlock()), [&](Operation *op) {
        return op->getNumResults() != 0 && dependent.contains(op->getResult(0));
      });
  auto find = [&](Value value, const Index &row, ArrayRef<Index> key) {
    return locate(value, batch, row, key.empty() ? 0 : key.front());
  };
  auto enter = [&](const Index &row) {
    evaluator.define(score, [=, &b](ArrayRef<Index> point) {
      Index key = linearize(point, shapeOf(score)) % keys;
      return finishSum(b, matrix.load(b, row, key),
                       typeOf(score).getElementType());
    });
  };
  RowProgram program{ops, weight, keys, find, enter};
  program.run(evaluator, someRows, [&](const Index &row) {
    sweep(b, keys, [&](const Point &key) {
      Value element = evaluator.get(weight, getLeftPoint(batch, row, key[0]));
      matrix.store(b, row, key[0], toSumType(b, element));
    });
  });
  return matrix;
}

} // namespace

std::unique_ptr<Contraction> matchAttention(fusion::DispatchOp dispatch,
                                            const Machine &machine) {
  auto dots = llvm::to_vector(dispatch.getOps<DotGeneralOp>());
  if (dots.size() != 2)
    return nullptr;
  // What lies between the two products.
  DenseSet<Value> dependent = {dots[0]};
  bool reduces = false;
  for (Operation &op : dispatch.getBody().front()) {
    if (&op == dots[1] || llvm::none_of(op.getOperands(), [&](Value value) {
          return dependent.contains(value);
        })) {
      if (&op != dots[0] && &op != dots[1] && isDominant(&op))
        return nullptr;
      continue;
    }
    if (op.getNumResults() != 1)
      return nullptr;
    dependent.insert(op.getResult(0));
    reduces |= isa<ReduceOp>(op);
  }
  if (!reduces || dependent.contains(dots[1].getLhs()) ==
                      dependent.contains(dots[1].getRhs()))
    return nullptr;
  auto attention = std::make_unique<Attention>(dots[0], dots[1],
                                               std::move(dependent), machine);
  return attention->analyze() ? std::move(attention) : nullptr;
}

} // namespace weir::codegen::cpu
