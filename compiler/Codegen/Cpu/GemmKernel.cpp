//===- GemmKernel.cpp - A GEMM's outer loops, and its epilogue ------------===//
// A workgroup takes a block of M and some panels. The microkernel leaves its
// sums in scratch memory, from where the epilogue reads them.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/NarrowGemm.h"

namespace weir::codegen::cpu {
namespace {

/// Adds `value`, and all that it reads at its own position, to `seen`.
void collectOperands(Value value, llvm::SetVector<Value> &seen) {
  Operation *op = value.getDefiningOp();
  if (seen.insert(value) && op &&
      (isElementwise(op) || isa<stablehlo::ReshapeOp>(op)))
    for (Value operand : op->getOperands())
      collectOperands(operand, seen);
}

/// The ops that follow the GEMM in its dispatch, for one panel.
struct Epilogue {
  void prefetch(const Span &rows, int64_t tileN) const;
  void apply(Value sum, const Index &m, const Index &n) const;
  /// Vectors of `lanes` run along N. If that is zero, they run along M.
  void emit(const Matrix &sums, const Span &rows, int64_t lanes) const;

  KernelBuilder &b;
  Evaluator &evaluator;
  const Gemm &gemm;
  Index batch;
  Span columns;
};

/// A tile's rows lie too far apart for the hardware prefetcher.
void Epilogue::prefetch(const Span &rows, int64_t tileN) const {
  llvm::SetVector<Value> values;
  for (Value output : evaluator.getOutputs())
    collectOperands(output, values);
  b.forEach(rows, [&](const Index &m) {
    for (int64_t i = 0; i < tileN; i += kCacheLineBytes / sizeof(float)) {
      Point point = gemm.locateResult(batch, b.locate(gemm.lhs.box, m),
                                      columns.begin + i);
      auto pointIn = [&](Value value) {
        return reshapePoint(point, shapeOf(gemm.result), shapeOf(value));
      };
      auto fetch = [&](const std::pair<Buffer, Index> &place) {
        b.prefetch(place.first, place.second);
      };
      for (Value input : values)
        if (isa<BlockArgument>(input))
          fetch(*evaluator.locate(input, pointIn(input)));
      for (auto [index, output] : llvm::enumerate(evaluator.getOutputs()))
        fetch(evaluator.locateResult(index, pointIn(output)));
    }
  });
}

void Epilogue::apply(Value sum, const Index &m, const Index &n) const {
  // Grouping ensures that the epilogue reads only this element.
  Value element =
      convertAccumulator(b, sum, typeOf(gemm.result).getElementType());
  evaluator.define(gemm.result, [=](ArrayRef<Index>) { return element; });
  evaluator.storeResults(gemm.locateResult(batch, b.locate(gemm.lhs.box, m), n),
                         shapeOf(gemm.result));
}

void Epilogue::emit(const Matrix &sums, const Span &rows, int64_t lanes) const {
  auto getSum = [&](const Index &n, const Index &m) {
    return sums.load(b, m, n - columns.begin);
  };
  if (lanes != 0)
    return forEachVector(
        b, rows, columns, lanes,
        [&](const Index &m, const Index &n) { apply(getSum(n, m), m, n); });

  Matrix transposed =
      Matrix::allocate(b, sums.buffer.type, columns, rows.getMaxLength())
          .skipColumns(rows.begin * -1);
  copyMatrix(b, columns, rows, getSum, transposed);
  forEachVector(b, columns, rows, gemm.lanes,
                [&](const Index &n, const Index &m) {
                  apply(transposed.load(b, n, m), m, n);
                });
}

void emitPanel(KernelContext &context, const Gemm &gemm, const GemmBlock &block,
               const Matrix &lhs, const Index &panel) {
  KernelBuilder &b = context.b;
  CpuConfigAttr config = context.config;
  int64_t tileM = config.getTile()[0], tileN = config.getTile()[1];
  const Span &rows = block.rows;
  Epilogue epilogue{b, context.evaluator, gemm, block.batch,
                    gemm.getColumns(b, tileN, panel)};
  Matrix sums = Matrix::allocate(b, getComputeType(gemm.sumType), rows, tileN);
  int64_t lanes = b.findCheapest(
      std::array<int64_t, 3>{std::gcd(tileN, 2 * gemm.lanes), gemm.lanes, 0},
      [&](int64_t lanes) { epilogue.emit(sums, rows, lanes); });
  if (lanes == 0 || (gemm.getK() > config.getKBlock() &&
                     config.getRhs() != CpuAccess::AlongK)) {
    multiplyPanel(context, gemm, config, block.batch, lhs, rows, panel, sums);
    return epilogue.emit(sums, rows, lanes);
  }

  // With an epilogue after each tile, the sums stay in L1, and results drain to
  // memory while the next tile is multiplied.
  sums.locate = [&](const Index &m, const Index &n) {
    return (m - rows.begin) % tileM * tileN + n;
  };
  multiplyPanel(context, gemm, config, block.batch, lhs, rows, panel, sums,
                [&](const Span &tile, function_ref<void()> accumulate) {
                  if (config.getPrefetchEpilogue())
                    epilogue.prefetch(tile, tileN);
                  accumulate();
                  epilogue.emit(sums, tile, lanes);
                });
}

/// False if `count` positions from `first` all lie between two live rows of
/// `box`. Null if that never happens.
Value mayBeLive(KernelBuilder &b, const Box &box, const Index &first,
                int64_t count) {
  Value all;
  for (size_t dims = 1; dims < box.shape.size(); ++dims) {
    Box inner = box.takeBack(dims);
    Index at = first % inner.getCapacity();
    Value isLive = b.isLive(at, inner.getEnd());
    if (!isLive || inner.getCapacity() < count)
      continue;
    Expr wraps = Expr(b, b.materialize(at)) > inner.getCapacity() - count;
    all = b.both(all, (Expr(b, isLive) | wraps).value());
  }
  return all;
}

} // namespace

GemmBlock distributeGemm(KernelContext &context, const Box &batches,
                         const Gemm &gemm) {
  KernelBuilder &b = context.b;
  CpuConfigAttr config = context.config;
  int64_t tileN = config.getTile()[1];
  size_t mDim = config.getNMajor() ? 2 : 1, nDim = 3 - mDim;
  std::array<Span, 3> ranges = {b.countLive(batches), 0, 0};
  std::array<int64_t, 3> block = {1};
  ranges[mDim] = b.countLive(gemm.lhs.box);
  block[mDim] = config.getWorkgroup()[0];
  ranges[nDim] = b.getSpan(divideCeilSigned(gemm.getN(), tileN),
                           divideCeil(gemm.rhs.box.getEnd(), tileN));
  block[nDim] = config.getWorkgroup()[1] / tileN;
  SmallVector<Span> spans = context.distribute(ranges, block);
  GemmBlock own{b.locate(batches, spans[0].begin), spans[mDim], spans[nDim]};

  auto exitFrom = [&](const Index &first, Value end) {
    b.exitUnless((Expr(b, b.materialize(first)) < Expr(b, end)).value());
  };
  if (Value end = context.evaluator.countLiveRows(gemm.rhs.value, own.batch))
    exitFrom(own.panels.begin * tileN, end);
  if (Value end = context.evaluator.countLiveRows(gemm.lhs.value, own.batch)) {
    exitFrom(own.rows.begin, end);
    own.rows.end = own.rows.end ? own.rows.end : end;
  }
  return own;
}

void emitTiledGemm(KernelContext &context, const Gemm &gemm,
                   function_ref<Matrix(Index, Span)> getLhs) {
  GemmBlock block = distributeGemm(context, gemm.batchBox, gemm);
  Matrix lhs = getLhs(block.batch, block.rows);
  context.b.forEach(block.panels, [&](const Index &panel) {
    int64_t tileN = context.config.getTile()[1];
    context.b.when(mayBeLive(context.b, gemm.rhs.box, panel * tileN, tileN),
                   [&] { emitPanel(context, gemm, block, lhs, panel); });
  });
}

void emitGemm(KernelContext &context) {
  CpuConfigAttr config = context.config;
  Gemm gemm(context.dispatch.getDominantOp(), context.machine,
            config.getSwap());
  emitTiledGemm(context, gemm, [&](const Index &batch, const Span &rows) {
    return config.getRhs() == CpuAccess::IntegerCodes
               ? roundLhs(context, gemm, batch, rows)
               : gemm.getLhs(context.evaluator, *config.getLhs(), batch, rows);
  });
}

} // namespace weir::codegen::cpu
