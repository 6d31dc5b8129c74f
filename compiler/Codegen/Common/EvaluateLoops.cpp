//===- EvaluateLoops.cpp - Elements that each take a loop to compute ------===//
// Reductions and windows are always computed this way. A convolution is, only
// if it has too few channels for a GEMM, as a depthwise one has.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Evaluator.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace weir::codegen {

using namespace stablehlo;

namespace {

/// Windows up to this size are unrolled, so that their edge tests are shared.
constexpr int64_t kMaxUnrolledWindow = 9;

Values foldWindow(KernelBuilder &b, ArrayRef<int64_t> shape, Values values,
                  function_ref<Values(Point, ValueRange)> step) {
  if (product(shape) > kMaxUnrolledWindow)
    return b.foldPoints(shape, values, step);
  for (int64_t position : llvm::seq(product(shape)))
    values = step(delinearize(position, shape), values);
  return values;
}

/// Adds `addTerm` for every point of `shape` to `zero`. A long sum is blocked,
/// so that its rounding error does not grow with its length.
Value sumInBlocks(KernelBuilder &b, ArrayRef<int64_t> shape, Value zero,
                  function_ref<Values(Point, ValueRange)> addTerm) {
  constexpr int64_t kMaxBlock = 1024;
  if (product(shape) <= kMaxBlock ||
      !isa<FloatType>(getElementTypeOrSelf(zero)))
    return foldWindow(b, shape, {zero}, addTerm).front();
  int64_t block = std::max<int64_t>(kMaxBlock / product(shape.drop_front()), 1);
  auto addBlock = [&](const Index &first, int64_t count, Value sum) {
    // A block of one drops the dimension, so that the next one is cut in turn.
    SmallVector<int64_t> inner(shape.drop_front());
    if (count > 1)
      inner.insert(inner.begin(), count);
    Value part = sumInBlocks(b, inner, zero, [&](Point point, ValueRange sums) {
      if (count == 1)
        point.insert(point.begin(), 0);
      point.front() = point.front() + first;
      return addTerm(point, sums);
    });
    return Value(arith::AddFOp::create(b, sum, part));
  };
  int64_t blocks = shape.front() / block, rest = shape.front() % block;
  Value sum = b.fold(blocks, zero, [&](const Index &index, ValueRange sums) {
                 return Values{addBlock(index * block, block, sums[0])};
               }).front();
  return rest ? addBlock(blocks * block, rest, sum) : sum;
}

} // namespace

Type getAccumulatorType(Type resultElement) {
  if (resultElement.getIntOrFloatBitWidth() >= 32)
    return resultElement;
  Builder builder(resultElement.getContext());
  return isa<FloatType>(resultElement) ? Type(builder.getF32Type())
                                       : builder.getI32Type();
}

Value convertAccumulator(KernelBuilder &b, Value sum, Type resultElement) {
  if (isa<FloatType>(resultElement))
    return sum;
  return emitConvert(b, sum, getAccumulatorType(resultElement), resultElement);
}

Value multiplyAdd(KernelBuilder &b, Value left, Value right, Value sum) {
  Values operands = b.splatAlike({left, right, sum});
  if (isa<FloatType>(getElementTypeOrSelf(sum)))
    return math::FmaOp::create(b, operands);
  return arith::AddIOp::create(
      b, arith::MulIOp::create(b, operands[0], operands[1]), operands[2]);
}

Values Evaluator::combine(Region &body, ValueRange left, ValueRange right) {
  Values arguments(left);
  llvm::append_range(arguments, right);
  return apply(body, arguments);
}

Values Evaluator::combineLanes(Region &body, Values values) {
  bool commutes = bool(getIdentity(body));
  for (int64_t half = getLanes(values.front()) / 2; half > 0; half /= 2) {
    auto take = [&](int64_t side) {
      return llvm::map_to_vector<2>(values, [&](Value value) {
        return commutes ? b.takeLanes(value, side * half, half)
                        : b.takeLanes(value, side, half, 2);
      });
    };
    values = combine(body, take(0), take(1));
  }
  return values;
}

/// Each lane reduces a share of the elements, and then the lanes are combined.
/// A body that may not commute, as that of argmax with NaN, must take elements
/// in order, so then the lanes of each chunk are combined, neighbours first.
/// The lanes run along the last `innerDims` of `dims`.
Values Evaluator::reduceAcrossLanes(ReduceOp op, const Point &source,
                                    ArrayRef<int64_t> dims, int64_t innerDims,
                                    int64_t lanes) {
  Region &body = op.getBody();
  Box box = getOperandBox(op, 0).pick(dims), inner = box.takeBack(innerDims);
  int64_t length = inner.getCapacity(), rest = length % lanes;
  Size live = inner.getCount();

  Values inits = getEach(op.getInitValues(), {}, 1);
  bool commutes = bool(getIdentity(body));
  auto addChunk = [&](Point reduced, const Index &first, int64_t count,
                      ValueRange partials) {
    reduced.append(delinearize(first + b.lane(count), inner.shape));
    Point point = source;
    place(point, dims, reduced);
    Values chunk = getEach(op.getInputs(), point, count);
    Value isLive = b.isLive(first + b.lane(count), live);
    for (auto [value, init] : llvm::zip_equal(chunk, inits))
      value = b.widen(select(isLive, value, init), lanes, init);
    return combine(body, partials,
                   commutes ? chunk : combineLanes(body, chunk));
  };

  Values partials = llvm::map_to_vector<2>(
      inits, [&](Value init) { return b.splat(init, commutes ? lanes : 1); });
  Span chunks = b.getSpan(length / lanes, divideCeil(live, lanes));
  partials = b.foldPoints(
      box.dropBack(innerDims), partials,
      [&](const Point &outer, ValueRange before) {
        Values after =
            b.fold(chunks, before, [&](const Index &chunk, ValueRange values) {
              return addChunk(outer, chunk * lanes, lanes, values);
            });
        if (rest == 0)
          return after;
        auto addRest = [&] {
          return addChunk(outer, length - rest, rest, after);
        };
        Value isLive = b.isLive(length - rest, live);
        return isLive ? b.choose(isLive, addRest, [&] { return after; })
                      : addRest();
      });
  return commutes ? combineLanes(body, partials) : partials;
}

Values Evaluator::evaluate(ReduceOp op, ArrayRef<Index> point) {
  ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
  auto dims = llvm::to_vector(op.getDimensions());
  llvm::sort(dims);
  Point source(shape.size());
  place(source, getOtherDims(std::ssize(shape), dims), point);

  int64_t lanes = weir::getLanes(point);
  Box box = getOperandBox(op, 0).pick(dims);
  if (lanes > 1 || box.getCapacity() <= 1)
    return b.foldPoints(box, getEach(op.getInitValues(), {}, lanes),
                        [&](const Point &reduced, ValueRange partials) {
                          place(source, dims, reduced);
                          return combine(
                              op.getBody(), partials,
                              getEach(op.getInputs(), source, lanes));
                        });

  // Several registers of lanes hide the latency of the combining op.
  SmallVector<std::pair<int64_t, int64_t>> options;
  int64_t width = b.getWidth(b.getF32Type());
  for (int64_t innerDims = std::ssize(dims); innerDims > 0; --innerDims) {
    if (!box.takeBack(innerDims).isPrefix())
      continue;
    int64_t length = box.takeBack(innerDims).getCapacity();
    int64_t most = length >= 16 * width ? 4 : length >= 4 * width ? 2 : 1;
    for (int64_t registers : {most, int64_t{1}})
      options.emplace_back(
          innerDims,
          std::min<int64_t>(registers * width, llvm::PowerOf2Ceil(length)));
  }
  options.erase(llvm::unique(options), options.end());
  auto emit = [&](std::pair<int64_t, int64_t> option) {
    return reduceAcrossLanes(op, source, dims, option.first, option.second);
  };
  return emit(b.findCheapest(options, emit));
}

Values Evaluator::evaluate(ReduceWindowOp op, ArrayRef<Index> point) {
  Values inits = getEach(op.getInitValues(), {}, weir::getLanes(point));
  SmallVector<int64_t> strides = op.getStrides(), low = op.getLowPadding(),
                       dilations = op.getDilations();
  return foldWindow(
      b, op.getWindowDimensions(), inits, [&](Point tap, ValueRange partials) {
        for (auto [dim, index] : llvm::enumerate(tap))
          index = point[dim] * strides[dim] + index * dilations[dim] - low[dim];
        Values elements;
        for (auto [input, init] : llvm::zip_equal(op.getInputs(), inits))
          elements.push_back(getOr(input, tap, init, getOperandExtents(op, 0)));
        return combine(op.getBody(), partials, elements);
      });
}

Value Evaluator::evaluate(ConvolutionOp op, ArrayRef<Index> point) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  ArrayRef<int64_t> kernelShape = shapeOf(op.getRhs());
  SmallVector<int64_t> summedDims = {dims.getKernelInputFeatureDimension()};
  llvm::append_range(summedDims, dims.getKernelSpatialDimensions());

  Type from = typeOf(op.getLhs()).getElementType();
  Type to = op.getType().getElementType(), type = getAccumulatorType(to);

  auto addProduct = [&](const Point &summed, ValueRange sums) {
    Point kernel(point.size());
    place(kernel, summedDims, summed);
    kernel[dims.getKernelOutputFeatureDimension()] =
        point[dims.getOutputFeatureDimension()];
    Value left = getOr(op.getLhs(), getInputPoint(op, point, kernel),
                       b.zero(getComputeType(from)), getOperandExtents(op, 0));
    Value right = getOr(op.getRhs(), kernel, b.zero(getComputeType(from)),
                        getOperandExtents(op, 1));
    return Values{multiplyAdd(b, emitConvert(b, left, from, type),
                              emitConvert(b, right, from, type), sums[0])};
  };
  Value zero = b.splat(b.zero(getComputeType(type)), weir::getLanes(point));
  return convertAccumulator(
      b, sumInBlocks(b, pick(kernelShape, summedDims), zero, addProduct), to);
}

} // namespace weir::codegen
