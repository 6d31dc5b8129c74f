//===- Winograd.cpp - 3x3 convolutions with fewer multiplications ---------===//
// A square tile of m x m results needs n x n inputs, where n = m + 2. After a
// linear transform of inputs and filters, it takes one product over channels
// for each of those n x n positions, in place of 9 for each result. The
// transforms are Toom-Cook's: they evaluate polynomials at n - 1 points and at
// infinity, and interpolate. Filters are transformed once, at load.

#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/Multiplier.h"

namespace weir::codegen::cpu {
namespace {

using llvm::divideCeilSigned;
using namespace stablehlo;
using Coefficients = SmallVector<SmallVector<double>>;

constexpr int64_t kTaps = 3;
/// With fewer channels, the transforms cost more than they spare.
constexpr int64_t kFewestChannels = 32;
/// Reading a weight from main memory takes as long as using it for this many
/// rows.
constexpr int64_t kRowsPerRead = 20;
/// About how many tiles share one pass over the filters.
constexpr int64_t kBlockTiles = 30;
constexpr int64_t kEnoughWorkgroups = 4;

/// The coefficients of the polynomial with these roots, lowest power first.
SmallVector<double> expand(ArrayRef<double> roots) {
  SmallVector<double> powers = {1};
  for (double root : roots) {
    powers.insert(powers.begin(), 0);
    for (size_t i = 0; i + 1 < powers.size(); ++i)
      powers[i] -= root * powers[i + 1];
  }
  return powers;
}

struct Transforms {
  explicit Transforms(int64_t n) : result(n - kTaps + 1) {
    // These round several times less than the usual 1 and 2.
    SmallVector<double> points = {0, 0.625, -0.625, 1.5, -1.5};
    if (n == 4)
      points = {0, 1, -1};
    for (double point : points) {
      auto others = llvm::filter_to_vector(
          points, [&](double other) { return other != point; });
      double scale = 1;
      for (double other : others)
        scale /= point - other;
      input.push_back(expand(others));
      filter.push_back({scale, scale * point, scale * point * point});
      for (auto [power, row] : llvm::enumerate(result))
        row.push_back(std::pow(point, power));
    }
    input.push_back(expand(points));
    filter.push_back({0, 0, 1});
    result.back().push_back(1);
  }

  Coefficients input, filter, result;
};

/// `matrix` times the vector that `get` gives. Missing coefficients are zero.
void transform(KernelBuilder &b, const Coefficients &matrix,
               function_ref<Value(int64_t)> get,
               function_ref<void(int64_t, Value)> put) {
  Values terms;
  for (int64_t i : llvm::seq(std::ssize(matrix.back())))
    terms.push_back(get(i));
  for (auto [i, row] : llvm::enumerate(matrix)) {
    std::optional<Expr> sum;
    for (int64_t j : llvm::reverse(llvm::seq(std::ssize(row))))
      if (Expr term(b, terms[j]); row[j] != 0)
        sum = sum ? fma(term, row[j], *sum) : term * row[j];
    put(i, sum->value());
  }
}

/// Transforms a square along both dimensions.
void transformSquare(KernelBuilder &b, const Coefficients &matrix,
                     int64_t lanes, function_ref<Value(Index, Index)> get,
                     function_ref<void(Index, Index, Value)> put) {
  int64_t from = std::ssize(matrix.back()), to = std::ssize(matrix);
  Buffer half = b.allocate(b.getF32Type(), to * from * lanes);
  auto locate = [&](const Index &y, const Index &x) {
    return (y * from + x) * lanes + b.lane(lanes);
  };
  b.forEach(from, [&](const Index &x) {
    transform(
        b, matrix, [&](int64_t y) { return get(y, x); },
        [&](int64_t y, Value value) { b.store(half, locate(y, x), value); });
  });
  b.forEach(to, [&](const Index &y) {
    transform(
        b, matrix, [&](int64_t x) { return b.load(half, locate(y, x)); },
        [&](int64_t x, Value value) { put(y, x, value); });
  });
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
  void transformInput(Evaluator &evaluator, const Index &tile,
                      const Matrix &left);
  void transformResult(Evaluator &evaluator, const Index &tile,
                       const Span &someColumns, const Matrix &sums);

  ConvolutionOp op;
  ConvDimensionNumbersAttr dims;
  int64_t n, m;
  /// How many there are along the batch, the height and the width.
  SmallVector<int64_t, 4> tiles;
  Transforms transforms;
};

void Winograd::transformInput(Evaluator &evaluator, const Index &tile,
                              const Matrix &left) {
  KernelBuilder &b = evaluator.getBuilder();
  Point corner = delinearize(tile, tiles);
  SmallVector<int64_t> low = op.getLowPadding();
  b.forEachChunk(getDepth(), 2 * lanes, [&](const Index &first, int64_t count) {
    Index channel = first + b.lane(count);
    auto get = [&](const Index &y, const Index &x) {
      Point point(op.getType().getRank(), channel);
      point[dims.getInputBatchDimension()] = corner[0];
      place(point, dims.getInputSpatialDimensions(),
            {corner[1] * m + y - low[0], corner[2] * m + x - low[1]});
      return evaluator.getOr(op.getLhs(), point, b.zero(sumType));
    };
    transformSquare(b, transforms.input, count, get,
                    [&](const Index &y, const Index &x, Value value) {
                      left.store(b, tile, (y * n + x) * getDepth() + channel,
                                 value);
                    });
  });
}

void Winograd::transformResult(Evaluator &evaluator, const Index &tile,
                               const Span &someColumns, const Matrix &sums) {
  KernelBuilder &b = evaluator.getBuilder();
  int64_t width = getPanelColumns();
  Buffer pixels = b.allocate(sumType, m * m * width);
  auto locate = [&](const Index &y, const Index &x, const Index &column) {
    return (y * m + x) * width + column;
  };
  int64_t count = tileVectors % 2 == 0 ? 2 * lanes : lanes;
  b.forEach(width / count, [&](const Index &chunk) {
    Index column = chunk * count + b.lane(count);
    transformSquare(
        b, transforms.result, count,
        [&](const Index &y, const Index &x) {
          return sums.load(b, tile, (y * n + x) * width + column);
        },
        [&](const Index &y, const Index &x, Value value) {
          b.store(pixels, locate(y, x, column), value);
        });
  });

  Point corner = delinearize(tile, tiles), point(op.getType().getRank());
  ArrayRef<int64_t> spatial = dims.getOutputSpatialDimensions();
  point[dims.getOutputBatchDimension()] = corner[0];
  b.forEach(b.cut(shapeOf(op)[spatial[0]], m, corner[1]), [&](const Index &y) {
    b.forEach(
        b.cut(shapeOf(op)[spatial[1]], m, corner[2]), [&](const Index &x) {
          place(point, spatial, {y, x});
          b.forEachChunk(
              someColumns, count, [&](const Index &first, int64_t size) {
                point.back() = first + b.lane(size);
                Value sum =
                    b.load(pixels, locate(y - corner[1] * m, x - corner[2] * m,
                                          point.back() - someColumns.begin));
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
  b.forEach(someTiles,
            [&](const Index &tile) { transformInput(evaluator, tile, left); });
  Multiplier multiplier(evaluator, *this);
  b.forEach(b.cut(getPanels(), share, group[0]), [&](const Index &panel) {
    b.forEach(batches, [&](const Index &position) {
      multiplier.multiply(position, left.skipColumns(position * getDepth()),
                          someTiles, panel, sums.skipColumns(position * width));
    });
    b.forEach(someTiles, [&](const Index &tile) {
      transformResult(evaluator, tile, b.cut(columns, width, panel), sums);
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

void emitWinogradFilters(Evaluator &evaluator, Grid &grid) {
  KernelBuilder &b = evaluator.getBuilder();
  RankedTensorType type = typeOf(evaluator.getDispatch().getResult(0));
  auto layout = cast<fusion::LayoutAttr>(type.getEncoding());
  // Panels, then the window, then the depth.
  ArrayRef<int64_t> order = layout.getOrder();
  Transforms transforms(layout.getWindow());
  Point point(type.getRank());
  auto at = [&](const Index &y, const Index &x) {
    place(point, order.slice(1, 2), {y, x});
    return point;
  };
  int64_t columns = type.getDimSize(order[0]);
  Span steps = grid.share(b, type.getDimSize(order[3]), 20.0 * columns);
  b.forEachChunk(
      columns, b.getWidth(b.getF32Type()),
      [&](const Index &first, int64_t count) {
        b.forEach(steps, [&](const Index &step) {
          place(point, {order[0], order[3]}, {first + b.lane(count), step});
          transformSquare(
              b, transforms.filter, count,
              [&](const Index &y, const Index &x) {
                return evaluator.get(evaluator.getOutputs()[0], at(y, x));
              },
              [&](const Index &y, const Index &x, Value value) {
                evaluator.storeResult(0, at(y, x), value);
              });
        });
      });
}

} // namespace weir::codegen::cpu
