//===- Winograd.cpp - 3x3 convolutions with fewer multiplications ---------===//

#include "compiler/Codegen/Cpu/Winograd.h"

#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/Multiplier.h"

namespace weir::codegen::cpu {
namespace {

using llvm::divideCeilSigned;
using namespace stablehlo;

/// With fewer channels, the transforms cost more than they spare.
constexpr int64_t kFewestChannels = 32;
/// Reading a weight from main memory takes as long as using it for this many
/// rows.
constexpr int64_t kRowsPerRead = 20;
/// About how many tiles share one pass over the filters.
constexpr int64_t kBlockTiles = 30;
constexpr int64_t kEnoughWorkgroups = 4;
/// An energy is a sum of squares of inputs. This is how far a tile's may exceed
/// that of each window in it. The ratio is 4 for even inputs, and reaches about
/// 25 in a trained ResNet-18.
constexpr double kMostEnergyRatio = 128;
/// Below this energy, squares that matter may have been flushed to zero.
constexpr double kLeastEnergy = 0x1p-90;

Expr sumLanes(KernelBuilder &b, Value vector) {
  int64_t half = getLanes(vector) / 2;
  if (half == 0)
    return {b, vector};
  Expr low(b, b.takeLanes(vector, 0, half));
  return sumLanes(b, (low + Expr(b, b.takeLanes(vector, half, half))).value());
}

SmallVector<int64_t, 4> countTiles(ConvolutionOp op, int64_t size) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  SmallVector<int64_t, 4> counts = {
      shapeOf(op)[dims.getOutputBatchDimension()]};
  for (int64_t dim : dims.getOutputSpatialDimensions())
    counts.push_back(divideCeilSigned(shapeOf(op)[dim], size));
  return counts;
}

/// Batches are the positions in a tile, and rows are tiles.
class Winograd : public Product {
public:
  Winograd(ConvolutionOp op, const Machine &machine, int64_t n)
      : Product(op, machine), op(op), dims(op.getDimensionNumbers()), n(n),
        m(n - kTaps + 1), tiles(countTiles(op, m)), transforms(n) {
    right = op.getRhs();
    batches = n * n;
    rows = product(tiles);
    depthShape = {shapeOf(right)[dims.getKernelInputFeatureDimension()]};
    columns = shapeOf(right)[dims.getKernelOutputFeatureDimension()];
    chooseTile(kMostConvolutionRows);
  }

  Point getRightPoint(const Index &batch, const Index &step,
                      const Index &column) const override {
    Point point(typeOf(right).getRank());
    place(point, dims.getKernelSpatialDimensions(), delinearize(batch, {n, n}));
    point[dims.getKernelInputFeatureDimension()] = step;
    point[dims.getKernelOutputFeatureDimension()] = column;
    return point;
  }

  void emit(Evaluator &evaluator, Grid &grid);

private:
  /// The results of `tile` that lie in the tensor, along height or width.
  Span getExtent(KernelBuilder &b, const Index &tile, int64_t axis) const;
  /// An input pixel of the tile, and a result's, as rows of a matrix.
  Index inPatch(const Index &y, const Index &x) const { return y * n + x; }
  Index inTile(const Index &y, const Index &x) const { return y * m + x; }

  /// Copies the inputs of `tile`, with their padding, into a row of `patch` for
  /// each pixel. Each pixel's energy goes to `energies`, if that is given.
  void copyPatch(Evaluator &evaluator, const Index &tile, const Matrix &patch,
                 const Buffer *energies = nullptr);
  /// Whether the transforms would make an error that some result cannot bear.
  Expr isUneven(KernelBuilder &b, const Index &tile, const Matrix &patch,
                const Buffer &energies) const;
  void transformInput(KernelBuilder &b, const Index &tile, const Matrix &patch,
                      const Matrix &left) const;
  // Both give a panel of a tile's results, in a row of `pixels` for each pixel.
  void transformResult(KernelBuilder &b, const Index &tile, const Matrix &sums,
                       const Matrix &pixels) const;
  void sumDirectly(KernelBuilder &b, const Matrix &patch,
                   const WinogradFilters &filters, const Index &panel,
                   const Matrix &pixels) const;
  void storeResults(Evaluator &evaluator, const Index &tile, const Index &panel,
                    const Matrix &pixels);
  int64_t getResultLanes() const {
    return tileVectors % 2 == 0 ? 2 * lanes : lanes;
  }

  ConvolutionOp op;
  ConvDimensionNumbersAttr dims;
  int64_t n, m;
  /// How many there are along the batch, the height and the width.
  SmallVector<int64_t, 4> tiles;
  Transforms transforms;
};

Span Winograd::getExtent(KernelBuilder &b, const Index &tile,
                         int64_t axis) const {
  return b.cut(shapeOf(result)[dims.getOutputSpatialDimensions()[axis]], m,
               delinearize(tile, tiles)[1 + axis]);
}

void Winograd::copyPatch(Evaluator &evaluator, const Index &tile,
                         const Matrix &patch, const Buffer *energies) {
  KernelBuilder &b = evaluator.getBuilder();
  Point corner = delinearize(tile, tiles);
  SmallVector<int64_t> low = op.getLowPadding();
  int64_t chunks = getDepth() / lanes, rest = getDepth() % lanes;
  b.foldPoints({n, n}, {}, [&](const Point &pixel, ValueRange) {
    Point point(op.getType().getRank());
    point[dims.getInputBatchDimension()] = corner[0];
    place(
        point, dims.getInputSpatialDimensions(),
        {corner[1] * m + pixel[0] - low[0], corner[2] * m + pixel[1] - low[1]});
    Index row = inPatch(pixel[0], pixel[1]);
    auto copyChunk = [&](const Index &first, int64_t count, ValueRange sum) {
      Index channel = first + b.lane(count);
      point[dims.getInputFeatureDimension()] = channel;
      Value inputs =
          b.splat(evaluator.getOr(op.getLhs(), point, b.zero(sumType)), count);
      patch.store(b, row, channel, inputs);
      inputs = b.widen(inputs, lanes, b.zero(sumType));
      return Values{multiplyAdd(b, inputs, inputs, sum[0])};
    };
    Values squares = b.fold(chunks, b.splat(b.zero(sumType), lanes),
                            [&](const Index &chunk, ValueRange sum) {
                              return copyChunk(chunk * lanes, lanes, sum);
                            });
    if (rest != 0)
      squares = copyChunk(chunks * lanes, rest, squares);
    if (energies)
      b.store(*energies, row, sumLanes(b, squares[0]).value());
    return Values();
  });
}

Expr Winograd::isUneven(KernelBuilder &b, const Index &tile,
                        const Matrix &patch, const Buffer &energies) const {
  // This divides the number of pixels, as n is even.
  constexpr int64_t kLanes = 4;
  Expr parts(b, b.load(energies, b.lane(kLanes)));
  for (int64_t first = kLanes; first < n * n; first += kLanes)
    parts = parts + Expr(b, b.load(energies, first + b.lane(kLanes)));
  Expr total = sumLanes(b, parts.value());

  // Lanes take a row of windows. Those past the tensor's edge do not count.
  Expr enough(b, b.splat((total * (1 / kMostEnergyRatio)).value(), m));
  Value isWanted =
      b.isInside(getExtent(b, tile, 1).begin + b.lane(m),
                 shapeOf(result)[dims.getOutputSpatialDimensions()[1]]);
  Span someRows = getExtent(b, tile, 0);
  auto addRow = [&](const Index &y, ValueRange found) {
    Expr window = enough.like(0);
    for (int64_t tap : llvm::seq(kTaps * kTaps)) {
      Index pixel = inPatch(y - someRows.begin + tap / kTaps, tap % kTaps);
      window = window + Expr(b, b.load(energies, pixel + b.lane(m)));
    }
    Expr isDim(b, b.both(isWanted, (window < enough).value()));
    return Values{(Expr(b, found[0]) | anyLane(isDim)).value()};
  };
  auto findDimWindow = [&] {
    return b.fold(someRows, (~(total < kInfinity)).value(), addRow);
  };
  auto findNonzero = [&] {
    return b.foldPoints({n * n, getDepth()}, b.zero(b.getI1Type()),
                        [&](const Point &at, ValueRange found) {
                          Expr input(b, patch.load(b, at[0], at[1]));
                          return Values{
                              (Expr(b, found[0]) | (input != 0)).value()};
                        });
  };
  return {b, b.choose((total < kLeastEnergy).value(), findNonzero,
                      findDimWindow)[0]};
}

void Winograd::transformInput(KernelBuilder &b, const Index &tile,
                              const Matrix &patch, const Matrix &left) const {
  b.forEachChunk(getDepth(), 2 * lanes, [&](const Index &first, int64_t count) {
    Index channel = first + b.lane(count);
    transformSquare(
        b, transforms.input, count,
        [&](const Index &y, const Index &x) {
          return patch.load(b, inPatch(y, x), channel);
        },
        [&](const Index &y, const Index &x, Value value) {
          left.store(b, tile, inPatch(y, x) * getDepth() + channel, value);
        });
  });
}

void Winograd::transformResult(KernelBuilder &b, const Index &tile,
                               const Matrix &sums, const Matrix &pixels) const {
  int64_t width = getPanelColumns(), count = getResultLanes();
  b.forEach(width / count, [&](const Index &chunk) {
    Index column = chunk * count + b.lane(count);
    transformSquare(
        b, transforms.result, count,
        [&](const Index &y, const Index &x) {
          return sums.load(b, tile, inPatch(y, x) * width + column);
        },
        [&](const Index &y, const Index &x, Value value) {
          pixels.store(b, inTile(y, x), column, value);
        });
  });
}

void Winograd::sumDirectly(KernelBuilder &b, const Matrix &patch,
                           const WinogradFilters &filters, const Index &panel,
                           const Matrix &pixels) const {
  // Registers hold a row of the tile, with the vectors of each pixel together.
  Values zeros(m * tileVectors, b.splat(b.zero(sumType), lanes));
  auto getColumn = [&](int64_t i) {
    return i % tileVectors * lanes + b.lane(lanes);
  };
  b.forEach(m, [&](const Index &y) {
    auto addTap = [&](const Index &tap, ValueRange totals) {
      Matrix weights = filters.getTap(panel, tap);
      Index first = inPatch(y + tap / kTaps, tap % kTaps);
      Values sums =
          b.fold(getDepth(), zeros, [&](const Index &step, Values values) {
            for (auto [i, sum] : llvm::enumerate(values))
              sum = multiplyAdd(b, patch.load(b, first + i / tileVectors, step),
                                weights.load(b, step, getColumn(i)), sum);
            return values;
          });
      for (auto [sum, total] : llvm::zip_equal(sums, totals))
        sum = (Expr(b, sum) + Expr(b, total)).value();
      return sums;
    };
    for (auto [i, sum] : llvm::enumerate(b.fold(kTaps * kTaps, zeros, addTap)))
      pixels.store(b, inTile(y, i / tileVectors), getColumn(i), sum);
  });
}

void Winograd::storeResults(Evaluator &evaluator, const Index &tile,
                            const Index &panel, const Matrix &pixels) {
  KernelBuilder &b = evaluator.getBuilder();
  Span someRows = getExtent(b, tile, 0), across = getExtent(b, tile, 1);
  Span someColumns = b.cut(columns, getPanelColumns(), panel);
  Point point(op.getType().getRank());
  point[dims.getOutputBatchDimension()] = delinearize(tile, tiles)[0];
  b.forEach(someRows, [&](const Index &y) {
    b.forEach(across, [&](const Index &x) {
      place(point, dims.getOutputSpatialDimensions(), {y, x});
      Index pixel = inTile(y - someRows.begin, x - across.begin);
      b.forEachChunk(
          someColumns, getResultLanes(), [&](const Index &first, int64_t size) {
            point.back() = first + b.lane(size);
            Value sum = pixels.load(b, pixel, point.back() - someColumns.begin);
            evaluator.define(result, [=](ArrayRef<Index>) { return sum; });
            evaluator.storeResults(point, shapeOf(result));
          });
    });
  });
}

void Winograd::emit(Evaluator &evaluator, Grid &grid) {
  KernelBuilder &b = evaluator.getBuilder();
  // Every group of panels transforms the input again, so there are few.
  int64_t blockRows =
      tileRows * getEvenShare(divideCeilSigned(rows, tileRows),
                              divideCeilSigned(kBlockTiles, tileRows));
  int64_t blocks = divideCeilSigned(rows, blockRows);
  int64_t share = divideCeilSigned(getPanels(),
                                   divideCeilSigned(kEnoughWorkgroups, blocks));
  Point group = grid.divide(b, {divideCeilSigned(getPanels(), share), blocks});
  Span someTiles = b.cut(rows, blockRows, group[1]);

  int64_t width = getPanelColumns();
  Matrix left = Matrix::allocate(b, sumType, someTiles, batches * getDepth());
  Matrix sums = Matrix::allocate(b, sumType, someTiles, batches * width);
  Matrix patch = Matrix::allocate(b, sumType, n * n, getDepth());
  Matrix pixels = Matrix::allocate(b, sumType, m * m, width);
  Buffer energies = b.allocate(sumType, n * n);
  Buffer unevenTiles = b.allocate(b.getI8Type(), blockRows);
  b.forEach(someTiles, [&](const Index &tile) {
    copyPatch(evaluator, tile, patch, &energies);
    transformInput(b, tile, patch, left);
    b.store(unevenTiles, tile - someTiles.begin,
            isUneven(b, tile, patch, energies).resize(8).value());
  });

  WinogradFilters filters(
      b, evaluator.locate(right, Point(typeOf(right).getRank()))->first,
      getStoredType(cast<BlockArgument>(right)));
  Multiplier multiplier(evaluator, *this);
  b.forEach(b.cut(getPanels(), share, group[0]), [&](const Index &panel) {
    b.forEach(batches, [&](const Index &position) {
      multiplier.multiply(position, left.skipColumns(position * getDepth()),
                          someTiles, panel, sums.skipColumns(position * width));
    });
    Expr hasUnevenFilter(b, filters.hasUnevenFilter(panel));
    b.forEach(someTiles, [&](const Index &tile) {
      Expr isUnevenTile(b, b.load(unevenTiles, tile - someTiles.begin));
      Expr isDirect = hasUnevenFilter | (isUnevenTile != 0);
      b.when((~isDirect).value(),
             [&] { transformResult(b, tile, sums, pixels); });
      b.when(isDirect.value(), [&] {
        copyPatch(evaluator, tile, patch);
        sumDirectly(b, patch, filters, panel, pixels);
      });
      storeResults(evaluator, tile, panel, pixels);
    });
  });
}

} // namespace

int64_t chooseWinogradWindow(ConvolutionOp op) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  ArrayRef<int64_t> filter = shapeOf(op.getRhs());
  SmallVector<int64_t> ones = {1, 1};
  int64_t last = op.getType().getRank() - 1;
  Value input = op.getLhs();
  if (!op.getType().getElementType().isF32() ||
      !typeOf(input).getElementType().isF32() || op.getStrides() != ones ||
      op.getDilations() != ones || op.getFeatureGroupCount() != 1 ||
      pick(filter, dims.getKernelSpatialDimensions()) !=
          SmallVector<int64_t>{kTaps, kTaps} ||
      dims.getOutputFeatureDimension() != last ||
      std::min(filter[dims.getKernelInputFeatureDimension()],
               filter[dims.getKernelOutputFeatureDimension()]) <
          kFewestChannels)
    return 0;

  auto getCost = [&](int64_t size, int64_t positions) {
    return positions * (product(countTiles(op, size)) + kRowsPerRead / 2) +
           positions * std::max<int64_t>(
                           kRowsPerRead - product(countTiles(op, size)), 0);
  };
  int64_t window = 0, least = getCost(1, kTaps * kTaps);
  for (int64_t n : {4, 6})
    if (int64_t cost = getCost(n - kTaps + 1, n * n); cost < least)
      std::tie(window, least) = std::pair(n, cost);
  return window;
}

void emitWinograd(Evaluator &evaluator, Grid &grid, ConvolutionOp op,
                  const Machine &machine, int64_t window) {
  Winograd(op, machine, window).emit(evaluator, grid);
}

} // namespace weir::codegen::cpu
