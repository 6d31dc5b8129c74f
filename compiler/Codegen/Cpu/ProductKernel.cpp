//===- ProductKernel.cpp - Cache-blocked products, with their consumers ---===//
// A workgroup takes a block of rows and some panels of columns. Sums collect in
// scratch memory, from where the fused consumers take them.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Multiplier.h"

namespace weir::codegen::cpu {
namespace {

using llvm::divideCeilSigned;

/// Blocks are made smaller until there are this many workgroups, but not so
/// small that one does fewer multiplications than the second figure.
constexpr int64_t kEnoughWorkgroups = 16, kLeastProducts = 1 << 17;

/// Adds the inputs that `value` reads at its own position.
void collectInputs(Value value, llvm::SetVector<Value> &seen) {
  Operation *op = value.getDefiningOp();
  if (seen.insert(value) && op &&
      (isElementwise(op) || isa<stablehlo::ReshapeOp>(op)))
    for (Value operand : op->getOperands())
      collectInputs(operand, seen);
}

class ProductKernel {
public:
  ProductKernel(Evaluator &evaluator, const Contraction &product)
      : evaluator(evaluator), b(evaluator.getBuilder()), p(product),
        multiplier(evaluator, product), width(p.getPanelColumns()),
        type(getComputeType(p.sumType)) {}

  void emit(Grid &grid);

private:
  void divideWork(Grid &grid);
  void emitPanel(const Matrix &left, const Index &panel);
  void prefetchForConsumers(const Span &tile, const Span &columns);
  void finish(Value sum, const Index &row, const Index &column);
  void finishAlongColumns(const Matrix &sums, const Span &someRows,
                          const Span &columns, int64_t lanes);
  void finishAlongRows(const Matrix &sums, const Span &columns);

  Evaluator &evaluator;
  KernelBuilder &b;
  const Contraction &p;
  Multiplier multiplier;
  int64_t width;
  Type type;

  // This workgroup's share.
  Index batch;
  Span rows = 0, panels = 0;
};

void ProductKernel::divideWork(Grid &grid) {
  using Left = Contraction::Left;
  Left left = p.classifyLeft();
  int64_t units = divideCeilSigned(p.rows, p.rowUnit);
  int64_t mostRows = multiplier.readsRightInPlace() || left != Left::InPlace
                         ? p.blockRows
                         : 6 * p.blockRows;
  int64_t unitShare =
      getEvenShare(units, divideCeilSigned(mostRows, p.rowUnit));
  int64_t panelShare = p.getPanels();
  auto getBlockRows = [&] { return std::min(unitShare * p.rowUnit, p.rows); };
  auto isWorthCutting = [&](int64_t enough) {
    return p.batches * divideCeilSigned(units, unitShare) *
                   divideCeilSigned(p.getPanels(), panelShare) <
               enough &&
           std::max(getBlockRows(), p.tileRows) * panelShare * width *
                   p.getDepth() >=
               2 * kLeastProducts;
  };
  while (panelShare > 1 && left != Left::Computed &&
         isWorthCutting(left == Left::Copied ? kEnoughWorkgroups / 2
                                             : 16 * kEnoughWorkgroups))
    panelShare = divideCeilSigned(panelShare, 2);
  while (unitShare > 1 && getBlockRows() >= 16 * p.tileRows &&
         isWorthCutting(kEnoughWorkgroups / 2))
    unitShare = divideCeilSigned(unitShare, 2);

  // Neighbouring workgroups share whichever operand is the larger.
  int64_t blocks = divideCeilSigned(units, unitShare);
  int64_t groups = divideCeilSigned(p.getPanels(), panelShare);
  bool rowsOutside = p.rows >= p.columns;
  Point group = grid.divide(b, {p.batches, rowsOutside ? blocks : groups,
                                rowsOutside ? groups : blocks});
  batch = group[0];
  rows = b.cut(p.rows, unitShare * p.rowUnit, group[rowsOutside ? 1 : 2]);
  panels = b.cut(p.getPanels(), panelShare, group[rowsOutside ? 2 : 1]);
}

/// A tile's rows lie too far apart for the processor to foresee them.
void ProductKernel::prefetchForConsumers(const Span &tile,
                                         const Span &columns) {
  ArrayRef<int64_t> shape = shapeOf(p.result);
  if (fusion::getSizeBytes(p.result.getType()) < kDistantBytes)
    return;
  llvm::SetVector<Value> values;
  for (Value output : evaluator.getOutputs())
    collectInputs(output, values);
  b.forEach(tile, [&](const Index &row) {
    for (int64_t i = 0; i < width; i += kCacheLineBytes / sizeof(float)) {
      Point point = p.getResultPoint(batch, row, columns.begin + i);
      auto fetch = [&](const std::pair<Buffer, Index> &place) {
        b.prefetch(place.first, place.second);
      };
      for (Value input : values)
        if (isa<BlockArgument>(input))
          fetch(*evaluator.locate(input,
                                  reshapePoint(point, shape, shapeOf(input))));
      for (auto [index, output] : llvm::enumerate(evaluator.getOutputs()))
        fetch(evaluator.locateResult(
            index, reshapePoint(point, shape, shapeOf(output))));
    }
  });
}

void ProductKernel::finish(Value sum, const Index &row, const Index &column) {
  // Fusion lets a consumer use no element of the product but this one.
  Value element = finishSum(b, sum, typeOf(p.result).getElementType());
  evaluator.define(p.result, [=](ArrayRef<Index>) { return element; });
  evaluator.storeResults(p.getResultPoint(batch, row, column),
                         shapeOf(p.result));
}

void ProductKernel::finishAlongColumns(const Matrix &sums, const Span &someRows,
                                       const Span &columns, int64_t lanes) {
  b.forEach(someRows, [&](const Index &row) {
    b.forEachChunk(columns, lanes, [&](const Index &first, int64_t count) {
      Index column = first + b.lane(count);
      finish(sums.load(b, row, column - columns.begin), row, column);
    });
  });
}

void ProductKernel::finishAlongRows(const Matrix &sums, const Span &columns) {
  Matrix turned = Matrix::allocate(b, type, columns, rows.getMaxLength());
  auto locate = [&](const Index &column, const Index &row) {
    return turned.locate(column, row - rows.begin);
  };
  copyMatrix(
      b, columns, rows,
      [&](const Index &column, const Index &row) {
        return sums.load(b, row, column - columns.begin);
      },
      turned.buffer, locate);
  b.forEach(columns, [&](const Index &column) {
    b.forEachChunk(rows, p.lanes, [&](const Index &first, int64_t count) {
      Index row = first + b.lane(count);
      finish(b.load(turned.buffer, locate(column, row)), row, column);
    });
  });
}

void ProductKernel::emitPanel(const Matrix &left, const Index &panel) {
  Span columns = b.cut(p.columns, width, panel);
  Matrix sums = Matrix::allocate(b, type, rows, width);
  auto finishAll = [&](int64_t lanes) {
    lanes ? finishAlongColumns(sums, rows, columns, lanes)
          : finishAlongRows(sums, columns);
  };
  int64_t wide =
      (p.tileVectors == 3 ? 1 : std::min<int64_t>(p.tileVectors, 2)) * p.lanes;
  int64_t lanes =
      b.findCheapest(std::array<int64_t, 3>{wide, p.lanes, 0}, finishAll);
  if (lanes == 0 || !multiplier.takesOnePass()) {
    multiplier.multiply(batch, left, rows, panel, sums);
    return finishAll(lanes);
  }

  // Tile by tile, the sums stay in the first cache, and results drain to memory
  // while the next tile is multiplied.
  Matrix tileSums{sums.buffer, [&](const Index &row, const Index &column) {
                    return (row - rows.begin) % p.tileRows * width + column;
                  }};
  multiplier.multiply(batch, left, rows, panel, tileSums,
                      [&](const Span &tile, function_ref<void()> multiply) {
                        prefetchForConsumers(tile, columns);
                        multiply();
                        finishAlongColumns(tileSums, tile, columns, lanes);
                      });
}

void ProductKernel::emit(Grid &grid) {
  divideWork(grid);
  Matrix left = p.getLeft(evaluator, batch, rows);
  b.forEach(panels, [&](const Index &panel) { emitPanel(left, panel); });
}

} // namespace

void emitProduct(Evaluator &evaluator, Grid &grid, const Contraction &product) {
  ProductKernel(evaluator, product).emit(grid);
}

} // namespace weir::codegen::cpu
