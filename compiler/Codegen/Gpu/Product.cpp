//===- Product.cpp - A contraction as the GPU's kernels see it ------------===//

#include "compiler/Codegen/Gpu/Product.h"

#include "compiler/Codegen/Common/Elementwise.h"

#include <numeric>

namespace weir::codegen::gpu {
namespace {

using namespace stablehlo;

/// How far apart in memory two elements of `value` lie. Far, if that is not
/// known or they are the same.
int64_t getDistance(Value value, const Point &first, const Point &second) {
  auto getPosition = [&](const Point &point) -> int64_t {
    auto access =
        traceAccess(value, point, [](Value, int64_t) { return Index(); });
    return access
               ? linearize(access->point, shapeOf(access->input)).getConstant()
               : 0;
  };
  int64_t distance = std::abs(getPosition(second) - getPosition(first));
  return distance == 0 ? std::numeric_limits<int64_t>::max() : distance;
}

} // namespace

void Product::describe(DotGeneralOp op) {
  DotOperand first(op, 0), second(op, 1);
  auto getSide = [](const DotOperand &operand) {
    return Side{.value = operand.value,
                .size = product(operand.getShape(operand.freeDims)),
                .locate = std::bind_front(&DotOperand::getPoint, operand)};
  };
  left = getSide(first);
  right = getSide(second);
  batches = product(first.getShape(first.batchDims));
  depth = product(first.getShape(first.kDims));
  locateResult = [=](const Index &batch, const Index &row,
                     const Index &column) {
    Point point = delinearize(batch, first.getShape(first.batchDims));
    point.append(delinearize(row, first.getShape(first.freeDims)));
    point.append(delinearize(column, second.getShape(second.freeDims)));
    return point;
  };
}

/// Rows are the result's pixels, columns its features, and batches the groups.
void Product::describe(ConvolutionOp op) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  SmallVector<int64_t> pixelDims = {dims.getOutputBatchDimension()};
  llvm::append_range(pixelDims, dims.getOutputSpatialDimensions());
  int64_t featureDim = dims.getOutputFeatureDimension();
  int64_t rank = std::ssize(pixelDims) + 1;
  // The depth is in the order of the kernel's own dimensions.
  SmallVector<int64_t> depthDims =
      getOtherDims(rank, dims.getKernelOutputFeatureDimension());
  SmallVector<int64_t, 4> depthShape = pick(shapeOf(op.getRhs()), depthDims);
  SmallVector<int64_t, 4> pixelShape = pick(shapeOf(op), pixelDims);
  batches = op.getFeatureGroupCount();
  depth = product(depthShape);
  int64_t features = shapeOf(op)[featureDim] / batches;

  locateResult = [=](const Index &group, const Index &pixel,
                     const Index &feature) {
    Point point(rank);
    place(point, pixelDims, delinearize(pixel, pixelShape));
    point[featureDim] = group * features + feature;
    return point;
  };
  auto locateKernel = [=](const Index &group, const Index &step,
                          const Index &feature) {
    Point point(rank);
    place(point, depthDims, delinearize(step, depthShape));
    point[dims.getKernelOutputFeatureDimension()] = group * features + feature;
    return point;
  };
  auto locateInput = [=, inResult = locateResult](const Index &group,
                                                  const Index &step,
                                                  const Index &pixel) {
    return getInputPoint(op, inResult(group, pixel, 0),
                         locateKernel(group, step, 0));
  };
  left = {op.getLhs(), product(pixelShape), false, true, locateInput};
  right = {op.getRhs(), features, false, false, locateKernel};
}

std::optional<Product> Product::match(Operation *op) {
  Product product;
  if (auto dot = dyn_cast_or_null<DotGeneralOp>(op)) {
    product.describe(dot);
  } else if (auto convolution = dyn_cast_or_null<ConvolutionOp>(op)) {
    product.describe(convolution);
    if (product.right.size < 4 && product.depth <= 256)
      return std::nullopt;
  } else {
    return std::nullopt;
  }
  product.result = op->getResult(0);
  product.sumType = getSumType(typeOf(product.result).getElementType());
  product.wholeDepth = product.depth;

  for (Side *side : {&product.left, &product.right}) {
    auto distanceTo = [&](int64_t step, int64_t free) {
      return getDistance(side->value, side->locate(0, 0, 0),
                         side->locate(0, step, free));
    };
    side->runsAlongDepth = distanceTo(1, 0) < distanceTo(0, 1);
  }
  auto positionOf = [&](int64_t row, int64_t column) {
    return linearize(product.locateResult(0, row, column),
                     shapeOf(product.result))
        .getConstant();
  };
  if (positionOf(1, 0) == 1)
    product.transpose();
  return product;
}

void Product::transpose() {
  std::swap(left, right);
  locateResult = [locate = locateResult](const Index &batch, const Index &row,
                                         const Index &column) {
    return locate(batch, column, row);
  };
}

void Product::slice(int64_t count) {
  int64_t each =
      llvm::alignTo(llvm::divideCeilSigned(wholeDepth, count), kDepthUnit);
  if (each >= wholeDepth)
    return;
  depth = each;
  slices = llvm::divideCeilSigned(wholeDepth, depth);
  batches *= slices;
}

Point Product::getPoint(const Side &side, const Index &batch, const Index &step,
                        const Index &free) const {
  return side.locate(batch / slices, batch % slices * depth + step, free);
}

Value Product::get(GpuBuilder &b, Evaluator &evaluator, const Side &side,
                   const Index &batch, const Index &step,
                   const Index &free) const {
  Index wholeStep = batch % slices * depth + step;
  Point point = side.locate(batch / slices, b.limit(wholeStep, wholeDepth),
                            b.limit(free, side.size));
  Value zero = b.zero(getComputeType(typeOf(side.value).getElementType()));
  Value element = side.isPadded ? evaluator.getOr(side.value, point, zero)
                                : evaluator.get(side.value, point);
  if (Value inside = b.isInside(wholeStep, wholeDepth))
    return arith::SelectOp::create(b, b.splatAlike({inside, element, zero}));
  return element;
}

Value Product::getFactor(GpuBuilder &b, Evaluator &evaluator, const Side &side,
                         const Index &batch, const Index &step,
                         const Index &free) const {
  Value element = emitConvert(b, get(b, evaluator, side, batch, step, free),
                              typeOf(side.value).getElementType(), sumType);
  return b.splat(element, std::max(step.getLanes(), free.getLanes()));
}

void Product::finishAt(GpuBuilder &b, Evaluator &evaluator, const Point &point,
                       Value sums) const {
  // Fusion lets a consumer use no element of the product but this one.
  Value elements = finishSum(b, sums, typeOf(result).getElementType());
  evaluator.define(result, [=](ArrayRef<Index>) { return elements; });
  evaluator.storeResults(point, shapeOf(result));
}

void Product::finish(GpuBuilder &b, Evaluator &evaluator, const Index &batch,
                     const Index &row, const Index &column, Value sums) const {
  int64_t lanes = getLanes(sums), unit = std::gcd(lanes, right.size);
  auto store = [&](const Point &point, Value some) {
    if (slices == 1)
      return finishAt(b, evaluator, point, some);
    b.store(partials,
            batch % slices * countElements(result) +
                linearize(point, shapeOf(result)),
            some);
  };
  b.whenInside(row, left.size, [&](const Index &ownRow) {
    for (int64_t first = 0; first < lanes; first += unit)
      b.whenInside((column + first) / unit, right.size / unit,
                   [&](const Index &chunk) {
                     store(locateResult(batch / slices, ownRow,
                                        chunk * unit + b.lane(unit)),
                           b.takeLanes(sums, first, unit));
                   });
  });
}

} // namespace weir::codegen::gpu
