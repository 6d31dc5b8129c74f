//===- Attention.cpp - Two GEMMs and the softmax between, in one kernel ---===//
// A workgroup multiplies its block of queries by all keys, turns each row of
// scores into probabilities in scratch memory, and multiplies those by the
// values. "Softmax" stands for any ops that work row by row.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Gemm.h"

namespace weir::codegen::cpu {

using namespace stablehlo;

/// Finds the values between the dots, which must hold all the reductions.
bool Attention::findDependentValues() {
  Operation *first = scores.result.getDefiningOp();
  dependent.insert(scores.result);
  bool reduces = false;
  for (Operation &op : *first->getBlock()) {
    if (&op == first || &op == output.result.getDefiningOp())
      continue;
    bool depends = llvm::any_of(
        op.getOperands(), [&](Value value) { return dependsOnScores(value); });
    if (depends ? op.getNumResults() != 1 : isDominant(&op))
      return false;
    if (depends)
      dependent.insert(op.getResult(0));
    reduces |= isa<ReduceOp>(op);
  }
  return reduces && dependsOnScores(output.lhs.value) &&
         !dependsOnScores(output.rhs.value);
}

/// Follows `point` of `value` back to the scores, and fills in `points`. Fails
/// if a value is needed at two points, or an op does not work row by row.
bool Attention::trace(Value value, const Point &point) {
  if (!dependsOnScores(value))
    return true;
  if (auto [known, isNew] = points.try_emplace(value, point); !isNew)
    return known->second == point;
  if (value == scores.result)
    return true;
  Operation *op = value.getDefiningOp();
  Point source = point;
  if (isView(op)) {
    source = getOperandPoint(op, point);
  } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
    int64_t keys = output.getK();
    if (getRowSize(reduce) != keys || dependsOnScores(op->getOperand(1)))
      return false;
    source = delinearize(linearize(point, shapeOf(value)) * keys + variables[2],
                         shapeOf(op->getOperand(0)));
  } else if (!isElementwise(op)) {
    return false;
  }
  return llvm::all_of(op->getOperands(),
                      [&](Value operand) { return trace(operand, source); });
}

/// Whether each value between the dots has either one element for each score,
/// with keys innermost, or one for all keys.
bool Attention::traceSoftmax() {
  int64_t keys = output.getK(), count = countElements(scores.result);
  variables = pool.getPoint({output.batches, output.getM(), keys});
  const Index &key = variables[2];
  // No score may be computed twice, nor used by anything else.
  return trace(output.lhs.value,
               output.lhs.locate(variables[0], key, variables[1])) &&
         points.size() == dependent.size() &&
         output.batches * output.getM() * keys == count &&
         llvm::all_of(points, [&](const auto &entry) {
           Index position = linearize(entry.second, shapeOf(entry.first));
           return countElements(entry.first) == count
                      ? position % keys == key
                      : position.getStride(key) == 0;
         });
}

/// Gives `scores` the batches and the M of `output`. Fails unless its left
/// operand is the same for all keys, and its right one for all queries.
bool Attention::rebatchScores() {
  auto dot = scores.result.getDefiningOp<DotGeneralOp>();
  // The point of the dot's operand `number` that one score needs.
  auto inOperand = [=, this](unsigned number, const Index &batch,
                             const Index &query, const Index &key,
                             const Index &k) {
    DotOperand operand(dot, number);
    Point score = locate(scores.result, batch, query, key);
    Point point = operand.getPoint(0, k, 0);
    ArrayRef<Index> free = ArrayRef(score).drop_front(operand.batchDims.size());
    size_t count = operand.freeDims.size();
    place(point, operand.batchDims, ArrayRef(score).drop_back(free.size()));
    place(point, operand.freeDims,
          number == 0 ? free.take_front(count) : free.take_back(count));
    return point;
  };
  unsigned queries = swapScores ? 1 : 0, keys = 1 - queries;
  scores.batches = output.batches;
  scores.batchBox = output.batchBox;
  scores.lhs.size = output.getM();
  scores.lhs.box = output.lhs.box;
  scores.lhs.locate = [=](const Index &batch, const Index &k, const Index &m) {
    return inOperand(queries, batch, m, 0, k);
  };
  scores.rhs.locate = [=](const Index &batch, const Index &k, const Index &n) {
    DotOperand operand(dot, keys);
    Point point = inOperand(keys, batch, 0, 0, k);
    place(point, operand.freeDims,
          delinearize(n, operand.getShape(operand.freeDims)));
    return point;
  };
  Index batch = variables[0], m = variables[1], n = variables[2];
  Index k = pool.getVariable(2);
  return scores.getN() == output.getK() && output.kBox.isPrefix() &&
         inOperand(keys, batch, m, n, k) == scores.rhs.locate(batch, k, n) &&
         inOperand(queries, batch, m, n, k) == scores.lhs.locate(batch, k, m);
}

Point Attention::locate(Value value, const Index &batch, const Index &query,
                        const Index &key) const {
  return llvm::map_to_vector<4>(points.at(value), [&](const Index &index) {
    return index.substitute(variables, {batch, query, key});
  });
}

std::unique_ptr<Attention> Attention::get(DispatchOp dispatch,
                                          const Machine &machine, bool swap,
                                          bool swapScores) {
  auto dots = llvm::to_vector(dispatch.getOps<DotGeneralOp>());
  if (dots.size() != 2)
    return nullptr;
  std::unique_ptr<Attention> attention(new Attention(
      Gemm(dots[0], machine, swapScores), Gemm(dots[1], machine, swap)));
  attention->swap = swap;
  attention->swapScores = swapScores;
  bool fits = attention->scores.sumType == attention->output.sumType &&
              attention->findDependentValues() && attention->traceSoftmax() &&
              attention->rebatchScores();
  return fits ? std::move(attention) : nullptr;
}

std::unique_ptr<Attention> Attention::find(DispatchOp dispatch,
                                           const Machine &machine) {
  for (bool swap : {false, true})
    for (bool swapScores : {false, true})
      if (auto attention = get(dispatch, machine, swap, swapScores))
        return attention;
  return nullptr;
}

static Matrix emitProbabilities(KernelContext &context,
                                const Attention &attention, const Index &batch,
                                const Span &rows) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  const Gemm &scores = attention.scores, &output = attention.output;
  CpuConfigAttr config = context.config.getScores();
  int64_t keys = scores.getN(), tileN = config.getTile()[1];
  int64_t panels = divideCeilSigned(keys, tileN);
  Matrix matrix =
      Matrix::allocate(b, getComputeType(scores.sumType), rows, panels * tileN);
  Matrix queries = scores.getLhs(evaluator, *config.getLhs(), batch, rows);
  Size end = max(scores.rhs.box.getEnd(), output.kBox.getCount());
  b.forEach(b.getSpan(panels, divideCeil(scores.rhs.box.getEnd(), tileN)),
            [&](const Index &panel) {
              multiplyPanel(context, scores, config, batch, queries, rows,
                            panel, matrix.skipColumns(panel * tileN));
            });

  // The probabilities overwrite the scores.
  RowProgram softmax{.outputs = output.lhs.value, .row = Box(keys, end)};
  for (Operation &op : context.dispatch.getBody().front().without_terminator())
    if (attention.dependsOnScores(op.getResult(0)))
      softmax.ops.push_back(&op);
  softmax.locate = [&](Value value, const Index &m, ArrayRef<Index> key) {
    return attention.locate(value, batch, b.locate(output.lhs.box, m),
                            key.empty() ? 0 : key.front());
  };
  softmax.prologue = [&, score = scores.result](const Index &m) {
    evaluator.define(score, [=, &b](ArrayRef<Index> point) {
      Value sum = matrix.load(b, m, linearize(point, shapeOf(score)) % keys);
      return convertAccumulator(b, sum, typeOf(score).getElementType());
    });
  };
  CpuConfigAttr softmaxConfig = context.config.getSoftmax();
  softmax.emit(evaluator, softmaxConfig, rows, [&](const Index &m) {
    vectorLoop(b, softmax.row, [&](const Point &key) {
      matrix.store(b, m, key[0],
                   output.read(evaluator, output.lhs, batch, key[0], m));
    });
  });
  return matrix;
}

void emitAttention(KernelContext &context) {
  CpuConfigAttr config = context.config;
  auto attention =
      Attention::get(context.dispatch, context.machine, config.getSwap(),
                     config.getScores().getSwap());
  emitTiledGemm(context, attention->output,
                [&](const Index &batch, const Span &rows) {
                  return emitProbabilities(context, *attention, batch, rows);
                });
}

} // namespace weir::codegen::cpu
