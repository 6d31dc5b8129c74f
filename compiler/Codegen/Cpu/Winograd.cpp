//===- Winograd.cpp - 3x3 convolutions with fewer multiplications ---------===//

#include "compiler/Codegen/Cpu/Winograd.h"

#include "compiler/Codegen/Common/Expr.h"

namespace weir::codegen::cpu {
namespace {

using namespace stablehlo;

/// An energy is a sum of squares of inputs. A tile's energy may be this many
/// times that of each 3x3 window in it. The ratio is 4 for uniform inputs.
constexpr double kMaxEnergyRatio = 128;
/// Below this energy, squares that matter may have been flushed to zero.
constexpr double kMinEnergy = 0x1p-90;

Expr sumLanes(KernelBuilder &b, Value vector) {
  int64_t half = getLanes(vector) / 2;
  if (half == 0)
    return {b, vector};
  Expr low(b, b.takeLanes(vector, 0, half));
  return sumLanes(b, (low + Expr(b, b.takeLanes(vector, half, half))).value());
}

/// How many tiles of `size` cover the batch, the height and the width.
Box countTiles(ConvolutionOp op, int64_t size) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  Box tiles = getBox(op).pick(joinDims(dims.getOutputBatchDimension(),
                                       dims.getOutputSpatialDimensions()));
  for (size_t dim : {1, 2}) {
    tiles.shape[dim] = divideCeilSigned(tiles.shape[dim], size);
    tiles.extents[dim] = divideCeil(tiles.extents[dim], size);
  }
  return tiles;
}

struct Winograd {
  void emit();

  Point locateTile(const Index &tile) const {
    return delinearize(b.locate(gemm.lhs.box, tile), gemm.lhs.box.shape);
  }
  /// The results of `tile` that lie in the tensor, along the height or width.
  Span getExtent(const Index &tile, int64_t axis) const;
  /// The row of a matrix that holds an input pixel, and a result pixel.
  Index inPatch(const Index &y, const Index &x) const { return y * n + x; }
  Index inTile(const Index &y, const Index &x) const { return y * m + x; }

  /// Copies the inputs of `tile`, with their padding, into a row of `patch` for
  /// each pixel. Each pixel's energy goes to `energies`, if that is given.
  void copyPatch(const Index &tile, const Matrix &patch,
                 const Buffer *energies = nullptr);
  /// Whether the inputs have too wide a range for the transforms' rounding.
  Expr isUnsafe(const Index &tile, const Matrix &patch,
                const Buffer &energies) const;
  void transformInput(const Index &tile, const Matrix &patch,
                      const Matrix &lhs) const;
  // These two put a panel of a tile's results in `pixels`, one pixel a row.
  void transformResult(const Index &tile, const Matrix &sums,
                       const Matrix &pixels) const;
  void sumDirectly(const Matrix &patch, const WinogradFilters &filters,
                   const Index &panel, const Matrix &pixels) const;
  void storeResults(const Index &tile, const Index &panel,
                    const Matrix &pixels);

  KernelContext &context;
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  ConvolutionOp op = cast<ConvolutionOp>(context.dispatch.getDominantOp());
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  int64_t n = context.config.getWindow(), m = n - kTaps + 1;
  Gemm gemm = getWinogradGemm(op, context.machine, n);
  Type sumType = gemm.sumType;
  int64_t channels = gemm.getK(), lanes = gemm.lanes;
  int64_t tileN = context.config.getTile()[1], tileVectors = tileN / lanes;
  int64_t resultLanes = std::gcd(tileN, 2 * lanes);
  Box pixelBox = getBox(op).pick(dims.getOutputSpatialDimensions());
  Transforms transforms{n};
};

Span Winograd::getExtent(const Index &tile, int64_t axis) const {
  return b.cut(b.cover(pixelBox.pick(axis)), m, locateTile(tile)[1 + axis]);
}

void Winograd::copyPatch(const Index &tile, const Matrix &patch,
                         const Buffer *energies) {
  Point corner = locateTile(tile);
  SmallVector<int64_t> low = op.getLowPadding();
  int64_t chunks = channels / lanes, rest = channels % lanes;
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
      Value inputs = b.splat(evaluator.getOr(op.getLhs(), point,
                                             b.zero(sumType), gemm.lhs.extents),
                             count);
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

Expr Winograd::isUnsafe(const Index &tile, const Matrix &patch,
                        const Buffer &energies) const {
  // Four lanes divide the number of pixels, as n is even.
  constexpr int64_t kLanes = 4;
  Expr partials(b, b.load(energies, b.lane(kLanes)));
  for (int64_t first = kLanes; first < n * n; first += kLanes)
    partials = partials + Expr(b, b.load(energies, first + b.lane(kLanes)));
  Expr total = sumLanes(b, partials.value());

  // Lanes take a row of windows. Windows past the edge do not count.
  Expr minEnergy(b, b.splat((total * (1 / kMaxEnergyRatio)).value(), m));
  Value isWanted =
      b.isLive(getExtent(tile, 1).begin + b.lane(m), pixelBox.extents[1]);
  Span ys = getExtent(tile, 0);
  auto addRow = [&](const Index &y, ValueRange found) {
    Expr window = minEnergy.like(0);
    for (int64_t tap : llvm::seq(kTaps * kTaps)) {
      Index pixel = inPatch(y - ys.begin + tap / kTaps, tap % kTaps);
      window = window + Expr(b, b.load(energies, pixel + b.lane(m)));
    }
    Expr isWeak(b, b.both(isWanted, (window < minEnergy).value()));
    return Values{(Expr(b, found[0]) | anyLane(isWeak)).value()};
  };
  auto findWeakWindow = [&] {
    return b.fold(ys, (~(total < kInfinity)).value(), addRow);
  };
  auto addInput = [&](const Point &at, ValueRange found) {
    Expr input(b, patch.load(b, at[0], at[1]));
    return Values{(Expr(b, found[0]) | (input != 0)).value()};
  };
  auto findNonzero = [&] {
    return b.foldPoints({n * n, channels}, b.zero(b.getI1Type()), addInput);
  };
  return {b, b.choose((total < kMinEnergy).value(), findNonzero,
                      findWeakWindow)[0]};
}

void Winograd::transformInput(const Index &tile, const Matrix &patch,
                              const Matrix &lhs) const {
  b.forEachChunk(channels, 2 * lanes, [&](const Index &first, int64_t count) {
    Index channel = first + b.lane(count);
    transformSquare(
        b, transforms.input, count,
        [&](const Index &y, const Index &x) {
          return patch.load(b, inPatch(y, x), channel);
        },
        [&](const Index &y, const Index &x, Value value) {
          lhs.store(b, tile, inPatch(y, x) * channels + channel, value);
        });
  });
}

void Winograd::transformResult(const Index &tile, const Matrix &sums,
                               const Matrix &pixels) const {
  b.forEach(tileN / resultLanes, [&](const Index &chunk) {
    Index column = chunk * resultLanes + b.lane(resultLanes);
    transformSquare(
        b, transforms.result, resultLanes,
        [&](const Index &y, const Index &x) {
          return sums.load(b, tile, inPatch(y, x) * tileN + column);
        },
        [&](const Index &y, const Index &x, Value value) {
          pixels.store(b, inTile(y, x), column, value);
        });
  });
}

void Winograd::sumDirectly(const Matrix &patch, const WinogradFilters &filters,
                           const Index &panel, const Matrix &pixels) const {
  // Registers hold a row of the tile, with the vectors of each pixel together.
  Values zeros(m * tileVectors, b.splat(b.zero(sumType), lanes));
  auto getColumn = [&](int64_t i) {
    return i % tileVectors * lanes + b.lane(lanes);
  };
  b.forEach(m, [&](const Index &y) {
    auto addTap = [&](const Index &tap, ValueRange totals) {
      Matrix weights = filters.getTap(panel, tap);
      Index first = inPatch(y + tap / kTaps, tap % kTaps);
      Values sums = b.fold(channels, zeros, [&](const Index &k, Values values) {
        for (auto [i, sum] : llvm::enumerate(values))
          sum = multiplyAdd(b, patch.load(b, first + i / tileVectors, k),
                            weights.load(b, k, getColumn(i)), sum);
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

void Winograd::storeResults(const Index &tile, const Index &panel,
                            const Matrix &pixels) {
  Span ys = getExtent(tile, 0), xs = getExtent(tile, 1);
  Span columns = b.cut(gemm.getN(), tileN, panel);
  Point point(op.getType().getRank());
  point[dims.getOutputBatchDimension()] = locateTile(tile)[0];
  b.forEach(ys, [&](const Index &y) {
    auto store = [&](const Index &x, const Index &feature) {
      place(point, dims.getOutputSpatialDimensions(), {y, x});
      point.back() = feature;
      Index pixel = inTile(y - ys.begin, x - xs.begin);
      Value sum = pixels.load(b, pixel, feature - columns.begin);
      evaluator.define(op, [=](ArrayRef<Index>) { return sum; });
      evaluator.storeResults(point, shapeOf(op));
    };
    forEachVector(b, xs, columns, resultLanes, store);
  });
}

void Winograd::emit() {
  GemmBlock block = distributeGemm(context, Box(), gemm);
  const Span &someTiles = block.rows;
  Matrix lhs = Matrix::allocate(b, sumType, someTiles, n * n * channels);
  Matrix sums = Matrix::allocate(b, sumType, someTiles, n * n * tileN);
  Matrix patch = Matrix::allocate(b, sumType, n * n, channels);
  Matrix pixels = Matrix::allocate(b, sumType, m * m, tileN);
  Buffer energies = b.allocate(sumType, n * n);
  Buffer unsafeTiles =
      b.allocate(b.getI8Type(), context.config.getWorkgroup()[0]);
  b.forEach(someTiles, [&](const Index &tile) {
    copyPatch(tile, patch, &energies);
    transformInput(tile, patch, lhs);
    b.store(unsafeTiles, tile - someTiles.begin,
            isUnsafe(tile, patch, energies).resize(8).value());
  });

  auto rhs = cast<BlockArgument>(op.getRhs());
  WinogradFilters filters(b, evaluator.locate(rhs, Point(4))->first,
                          getStoredType(rhs));
  b.forEach(block.panels, [&](const Index &panel) {
    b.forEach(n * n, [&](const Index &position) {
      multiplyPanel(context, gemm, context.config, position,
                    lhs.skipColumns(position * channels), someTiles, panel,
                    sums.skipColumns(position * tileN));
    });
    Expr hasUnsafeFilter(b, filters.hasUnsafeFilter(panel));
    b.forEach(someTiles, [&](const Index &tile) {
      Expr isUnsafeTile(b, b.load(unsafeTiles, tile - someTiles.begin));
      Expr isDirect = hasUnsafeFilter | (isUnsafeTile != 0);
      b.when((~isDirect).value(), [&] { transformResult(tile, sums, pixels); });
      b.when(isDirect.value(), [&] {
        copyPatch(tile, patch);
        sumDirectly(patch, filters, panel, pixels);
      });
      storeResults(tile, panel, pixels);
    });
  });
}

} // namespace

bool canUseWinograd(ConvolutionOp op) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  SmallVector<int64_t> ones = {1, 1}, taps = {kTaps, kTaps};
  auto filter = pick(shapeOf(op.getRhs()), dims.getKernelSpatialDimensions());
  return op.getType().getElementType().isF32() &&
         typeOf(op.getLhs()).getElementType().isF32() &&
         op.getStrides() == ones && op.getDilations() == ones &&
         op.getFeatureGroupCount() == 1 && filter == taps &&
         dims.getOutputFeatureDimension() == op.getType().getRank() - 1 &&
         isa<BlockArgument>(op.getRhs()) && op.getRhs().hasOneUse() &&
         Contraction(op).kBox.isWhole();
}

Gemm getWinogradGemm(ConvolutionOp op, const Machine &machine, int64_t window) {
  Gemm gemm(op, machine);
  gemm.batches = window * window;
  gemm.lhs.box = countTiles(op, window - kTaps + 1);
  gemm.lhs.size = gemm.lhs.box.getCapacity();
  gemm.kShape = {gemm.kShape.back()};
  gemm.kBox = Box(gemm.kShape);
  gemm.rhs.locate = [order = getFilterLayout(op).layout.getOrder(), window](
                        const Index &batch, const Index &k, const Index &n) {
    Point point(order.size());
    place(point, order, {batch / window, batch % window, k, n});
    return point;
  };
  return gemm;
}

void emitWinograd(KernelContext &context) { Winograd{context}.emit(); }

} // namespace weir::codegen::cpu
