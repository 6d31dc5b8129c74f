//===- WinogradFilters.cpp - Filters as Winograd's kernel reads them ------===//

#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/Winograd.h"

namespace weir::codegen::cpu {
namespace {

/// The taps that are stored again: all but the four corners, which are corners
/// of the transformed filter too.
constexpr int64_t kExtraTaps = 5;
/// How far a filter's largest weight may exceed the median of those that are
/// not zero.
constexpr double kMaxPeakToMedian = 256;
/// With the largest weight in this range, the transformed filter keeps its
/// digits, and its products with a tile of finite energy cannot overflow.
constexpr double kMinPeak = 0x1p-100, kMaxPeak = 0x1p32;

} // namespace

WinogradFilters::WinogradFilters(KernelBuilder &b, const Buffer &buffer,
                                 RankedTensorType type)
    : b(b), buffer(buffer),
      layout(cast<fusion::LayoutAttr>(type.getEncoding())),
      n(layout.getWindow()),
      channels(type.getDimSize(layout.getOrder().back())),
      features(type.getDimSize(layout.getDim())), tileN(layout.getBlock()),
      panels(divideCeilSigned(features, tileN)) {}

Matrix WinogradFilters::getPlane(const Index &plane) const {
  return {buffer, [=, this](const Index &k, const Index &column) {
            return (plane * channels + k) * tileN + column;
          }};
}

Matrix WinogradFilters::getTransformed(const Index &panel, const Index &y,
                                       const Index &x) const {
  return getPlane((panel * n + y) * n + x);
}

Matrix WinogradFilters::getTap(const Index &panel, const Index &tap) const {
  auto toExpr = [&](const Index &index) {
    return Expr(b, b.materialize(index));
  };
  Index y = tap / kTaps / 2 * (n - 1), x = tap % kTaps / 2 * (n - 1);
  Expr corner = toExpr((panel * n + y) * n + x);
  // The odd taps lie on the edges. The centre is stored after them.
  Expr number = toExpr(tap), isCentre = number == 4;
  Expr extra = toExpr(panel * kExtraTaps + panels * n * n) +
               select(isCentre, number, number >> 1);
  Expr plane = select(isCentre | ((number & 1) != 0), extra, corner);
  return getPlane(
      b.getPool().getVariable(panels * (n * n + kExtraTaps), plane.value()));
}

Value WinogradFilters::isUnsafe(const Index &panel, const Index &column) const {
  auto foldMagnitudes = [&](const Expr &init, auto add) {
    auto addTap = [&](const Index &tap, ValueRange before) {
      Matrix weights = getTap(panel, tap);
      return b.fold(channels, before, [&](const Index &k, ValueRange values) {
        Expr magnitude = abs(Expr(b, weights.load(b, k, column)));
        return Values{add(Expr(b, values[0]), magnitude).value()};
      });
    };
    return Expr(b, b.fold(kTaps * kTaps, init.value(), addTap)[0]);
  };
  Expr zero(b, b.splat(b.zero(buffer.type), column.getLanes()));
  // As bits, NaN is the largest of all.
  Expr peak = foldMagnitudes(zero.bits(), [](const Expr &most, const Expr &w) {
                return atLeast(most, w.bits());
              }).asFloat();
  // The median is small if most of the nonzero weights are.
  Expr excessOfSmall =
      foldMagnitudes(zero.bits(), [&](const Expr &excess, const Expr &w) {
        Expr vote = select(w * kMaxPeakToMedian < peak, 1, excess.like(-1));
        return excess + select(w == 0, 0, vote);
      });
  Expr isInRange = (peak == 0) | ((peak > kMinPeak) & (peak < kMaxPeak));
  return ((excessOfSmall > 0) | ~isInRange).value();
}

// An unsafe filter is marked by a NaN at position (1, 1) of its first channel.

Value WinogradFilters::hasUnsafeFilter(const Index &panel) const {
  Matrix marks = getTransformed(panel, 1, 1);
  Span columns = b.cut(features, tileN, panel);
  return b.fold(columns, b.zero(b.getI1Type()),
                [&](const Index &column, ValueRange found) {
                  Expr mark(b, marks.load(b, 0, column - columns.begin));
                  return Values{(Expr(b, found[0]) | isNan(mark)).value()};
                })[0];
}

void WinogradFilters::store(Evaluator &evaluator, const Index &panel,
                            int64_t lanes) const {
  Span columns = b.cut(features, tileN, panel);
  Transforms transforms(n);
  auto storeChunk = [&](const Index &first, int64_t count) {
    Index column = first - columns.begin + b.lane(count);
    b.forEach(channels, [&](const Index &k) {
      auto copyTap = [&](const Index &y, const Index &x) {
        Point point(layout.getOrder().size());
        place(point, layout.getOrder(), {first + b.lane(count), y, x, k});
        Value weights = evaluator.get(evaluator.getOutputs()[0], point);
        getTap(panel, y * kTaps + x).store(b, k, column, weights);
        return weights;
      };
      transformSquare(b, transforms.filter, count, copyTap,
                      [&](const Index &y, const Index &x, Value value) {
                        getTransformed(panel, y, x).store(b, k, column, value);
                      });
    });
    Matrix marks = getTransformed(panel, 1, 1);
    Expr mark = select({b, isUnsafe(panel, column)}, kNan,
                       {b, marks.load(b, 0, column)});
    marks.store(b, 0, column, mark.value());
  };
  b.forEachChunk(columns, lanes, storeChunk);
}

void emitWinogradFilters(KernelContext &context) {
  RankedTensorType type = typeOf(context.dispatch.getResult(0));
  Buffer buffer = context.evaluator.locateResult(0, Point(4)).first;
  WinogradFilters filters(context.b, buffer, type);
  context.b.forEach(context.distribute(Span(filters.getPanels()))[0],
                    [&](const Index &panel) {
                      filters.store(context.evaluator, panel,
                                    context.config.getTile()[0]);
                    });
}

} // namespace weir::codegen::cpu
