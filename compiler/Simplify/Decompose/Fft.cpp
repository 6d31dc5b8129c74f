//===- Fft.cpp - Fourier transforms as small matrix products --------------===//
// A short transform is one product with the DFT matrix. A long transform is
// split by the Cooley-Tukey algorithm or, if its length has no small factor,
// becomes a convolution by Bluestein's. So the work is O(n log n), on tuned
// kernels.

#include "compiler/Simplify/Rewrites.h"

#include <numbers>

namespace weir::simplifier {
using namespace stablehlo;

/// The longest transform that is done in one product.
constexpr int64_t kMaxRadix = 64;
/// Twiddle tables have about as many entries as the transform, and are stored
/// in the module.
constexpr int64_t kMaxLength = int64_t{1} << 24;

/// Twiddle factors, in the element type of `like`. Entry `(i, j)` is `exp(-2 pi
/// sqrt(-1) * getSteps(i, j) / period)`.
static Expr makeTwiddles(Expr like, int64_t rows, int64_t columns,
                         int64_t period,
                         function_ref<int64_t(int64_t, int64_t)> getSteps) {
  std::vector<double> cosines, sines;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      double angle = -2 * std::numbers::pi *
                     static_cast<double>(getSteps(i, j) % period) /
                     static_cast<double>(period);
      cosines.push_back(std::cos(angle));
      sines.push_back(std::sin(angle));
    }
  }
  RankedTensorType type = getPartType(like.type()).clone({rows, columns});
  auto makePart = [&](ArrayRef<double> values) {
    if (type.getElementType().isF64())
      return like.make<ConstantOp>(DenseElementsAttr::get(type, values));
    SmallVector<float> rounded(values);
    return like.make<ConstantOp>(
        DenseElementsAttr::get(type, ArrayRef(rounded)));
  };
  return complex(makePart(cosines), makePart(sines));
}

/// Multiplies the last two dimensions of `x` by `table`.
static Expr scaleBy(Expr x, Expr table) {
  return x * table.broadcast(x.shape(), {x.rank() - 2, x.rank() - 1});
}

static Expr divideBy(Expr z, int64_t count) {
  double factor = 1 / static_cast<double>(count);
  return complex(real(z) * factor, imag(z) * factor);
}

static Expr transform(Expr x);

static Expr inverseTransform(Expr x) {
  return divideBy(conj(transform(conj(x))), x.shape().back());
}

/// Transforms each row of `x`, as a matrix with `radix` rows of its own.
static Expr cooleyTukey(Expr x, int64_t radix) {
  int64_t batch = x.shape()[0], n = x.shape()[1], rest = n / radix;
  Expr columns = transform(x.reshape({batch, radix, rest}).swapDims(1, 2));
  Expr twisted =
      scaleBy(columns, makeTwiddles(x, rest, radix, n, std::multiplies<>()));
  return transform(twisted.swapDims(1, 2)).swapDims(1, 2).reshape(x.shape());
}

/// Transforms each row of `x`, using `2jk = j^2 + k^2 - (k - j)^2`.
static Expr bluestein(Expr x) {
  int64_t n = x.shape()[1];
  auto padded = static_cast<int64_t>(llvm::PowerOf2Ceil(2 * n - 1));
  Expr chirp =
      makeTwiddles(x, 1, n, 2 * n, [](int64_t, int64_t j) { return j * j; });
  auto getZeros = [&](int64_t rows, int64_t columns) {
    return Expr::full(x.builder(), x.type().clone({rows, columns}), 0);
  };
  Expr signal =
      concatenate({scaleBy(x, chirp), getZeros(x.shape()[0], padded - n)}, 1);
  Expr filter = conj(concatenate(
      {chirp, getZeros(1, padded - 2 * n + 1), chirp.slice(1, 1, n).reverse(1)},
      1));
  Expr filtered =
      inverseTransform(scaleBy(transform(signal), transform(filter)));
  return scaleBy(filtered.slice(1, 0, n), chirp);
}

/// The forward transform along the last dimension.
static Expr transform(Expr x) {
  int64_t n = x.shape().back();
  Expr rows = x.reshape({x.type().getNumElements() / n, n});
  if (n <= kMaxRadix) {
    Value table = makeTwiddles(x, n, n, n, std::multiplies<>());
    auto dims =
        DotDimensionNumbersAttr::get(table.getContext(), {}, {}, {1}, {0});
    return x.make<DotGeneralOp>(rows.type(), rows.get(), table, dims)
        .reshape(x.shape());
  }
  int64_t radix = kMaxRadix;
  while (n % radix != 0)
    --radix;
  return (radix > 1 ? cooleyTukey(rows, radix) : bluestein(rows))
      .reshape(x.shape());
}

static Replacement lowerFft(ImplicitLocOpBuilder &b, FftOp op) {
  ArrayRef<int64_t> lengths = op.getFftLength();
  if (*llvm::max_element(lengths) > kMaxLength)
    return {};
  FftType type = op.getFftType();
  bool isForward = type == FftType::FFT || type == FftType::RFFT;
  Expr x(b, op.getOperand());
  int64_t last = x.rank() - 1, n = lengths.back();

  // A real signal's spectrum is symmetric, and only half of it is stored.
  if (isForward)
    x = transform(complex(real(x), imag(x)))
            .slice(last, 0, op.getType().getDimSize(last));
  for (int64_t d = x.rank() - std::ssize(lengths); d < last; ++d)
    x = (isForward ? transform : inverseTransform)(x.swapDims(d, last))
            .swapDims(d, last);
  if (type == FftType::IRFFT) {
    Expr mirror = conj(x.slice(last, 1, n - n / 2).reverse(last));
    return real(inverseTransform(concatenate({x, mirror}, last)));
  }
  return isForward ? x : inverseTransform(x);
}

void addFftRewrites(Rewrites &rewrites) {
  rewrites.add<FftOp>(dropIfEmpty);
  rewrites.add<FftOp>(lowerFft);
}

} // namespace weir::simplifier
