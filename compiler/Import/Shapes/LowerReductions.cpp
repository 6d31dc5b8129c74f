//===- LowerReductions.cpp - Ops that combine elements of varying sizes ---===//
// Padding must count for nothing: it is masked with zero for a contraction and
// with the initial value for a reduction, and a sort leaves it at the end.

#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Stablehlo/Rule.h"
#include "compiler/Import/Shapes/BoundShapes.h"
#include "compiler/Import/Stablehlo/Passes.h"

namespace weir::importer {
using namespace stablehlo;
namespace {

Values getTensors(ArrayRef<Sized> all) {
  return llvm::map_to_vector(all,
                             [](const Sized &x) { return x.tensor.get(); });
}

/// Makes the reduction `op` take only the live elements of `x` along `dims`.
void skipPadding(Operation *op, const Sized &x, ArrayRef<int64_t> dims) {
  Extents extents = getWhole(x.tensor.shape());
  for (int64_t dim : dims)
    extents[dim] = x.extents[dim];
  setOperandExtents(op, extents);
}

Value getZero(const Sized &x) {
  return Expr::full(x.tensor.builder(), getScalarType(x.tensor.element()), 0);
}

/// Turns floats' bits into integers in the floats' total order, and back.
Expr flipNegative(Expr bits) {
  double sign = -std::ldexp(1, int(bits.type().getElementTypeBitWidth()) - 1);
  return select(bits < 0, ~bits ^ sign, bits);
}

} // namespace

Results OpLowering::lowerReduce(ReduceOp reduce) {
  Results inputs = getAlike(reduce.getInputs());
  if (!inputs)
    return std::nullopt;
  const Sized &x = inputs->front();
  if (!areDims(reduce.getDimensions(), x.rank()))
    return refuseMisfit();
  Values operands = getTensors(*inputs);
  llvm::append_range(operands, reduce.getInitValues());
  Extents extents =
      pick(x.extents, getOtherDims(x.rank(), reduce.getDimensions()));
  Operation *lowered = copy(operands, getCapacity(extents));
  skipPadding(lowered, x, reduce.getDimensions());
  return give(lowered->getResults(), extents, b);
}

Results OpLowering::lowerDot(DotDimensionNumbersAttr dims) {
  Sized x = in(0), y = in(1);
  Shape left = joinDims(dims.getLhsBatchingDimensions(),
                        dims.getLhsContractingDimensions());
  Shape right = joinDims(dims.getRhsBatchingDimensions(),
                         dims.getRhsContractingDimensions());
  if (!areDims(left, x.rank()) || !areDims(right, y.rank()) ||
      left.size() != right.size())
    return refuseMisfit();
  for (auto [own, other] : llvm::zip(left, right))
    y = b.conform(y, other, x.extents[own]);
  Extents extents = pick(x.extents, dims.getLhsBatchingDimensions());
  extents.append(pick(x.extents, getOtherDims(x.rank(), left)));
  extents.append(pick(y.extents, getOtherDims(y.rank(), right)));
  // Both sides need zeros, since zero times NaN is NaN.
  Value lhs = b.fill(x, dims.getLhsContractingDimensions(), getZero(x));
  Value rhs = b.fill(y, dims.getRhsContractingDimensions(), getZero(y));
  Results results = keep({lhs, rhs}, extents);
  // For `raise-experts`, whose grouping would hide which rows are needed.
  if (results)
    setExtents(results->front().tensor.get().getDefiningOp(), extents);
  return results;
}

// Sorts.

Results OpLowering::lowerSort(ArrayRef<Sized> inputs, int64_t dim,
                              bool isStable, Region &comparator) {
  const Sized &x = inputs.front();
  Type flag = getScalarType(b.getI1Type());
  if (!areDims(dim, x.rank()) || comparator.front().empty() ||
      comparator.front().back().getOperandTypes() != TypeRange(flag))
    return refuseMisfit();
  Values operands = llvm::map_to_vector(
      inputs, [&](const Sized &input) { return b.mark(input).get(); });
  if (x.varies(dim)) {
    // One more operand says which elements are live, and those come first.
    Expr live = Expr::full(b, x.tensor.type().clone(b.getI1Type()), 1);
    operands.push_back(b.fill({live, x.extents}, dim,
                              Expr::full(b, cast<RankedTensorType>(flag), 0)));
    OpBuilder::InsertionGuard guard(b);
    Operation &end = comparator.front().back();
    b.setInsertionPoint(&end);
    Expr isLeftLive(b, comparator.addArgument(flag, b.getLoc()));
    Expr isRightLive(b, comparator.addArgument(flag, b.getLoc()));
    end.setOperand(0, isLeftLive & (~isRightLive | Expr(b, end.getOperand(0))));
  }
  auto sort = SortOp::create(b, ValueRange(operands).getTypes(), operands, dim,
                             isStable);
  sort.getComparator().takeBody(comparator);
  return give(sort.getResults().take_front(inputs.size()), x.extents, b);
}

/// Padding is the least of all elements, and loses ties by coming last.
Results OpLowering::lowerTopK(Size k) {
  Sized x = in(0);
  Type element = x.tensor.element();
  if (x.rank() == 0 || !element.isIntOrFloat() || op->getNumResults() != 2)
    return refuseMisfit();
  int64_t dim = x.rank() - 1;
  b.requireAtLeast(x.extents[dim], k);
  Extents extents = x.extents;
  extents[dim] = min(k, x.tensor.shape()[dim]);
  // The least float is a NaN, whose bits a conversion may not keep.
  bool usesKeys = x.varies(dim) && element.isFloat();
  Type wide = element.isF64() ? element : b.getF32Type();
  Expr keys = b.mark(x);
  if (usesKeys)
    keys = flipNegative(keys.convert(wide).bitcast(
        b.getIntegerType(wide.getIntOrFloatBitWidth())));
  if (x.varies(dim)) {
    int width = static_cast<int>(keys.type().getElementTypeBitWidth());
    bool isSigned = width > 1 && !keys.element().isUnsignedInteger();
    keys = b.fill({keys, x.extents}, dim,
                  Expr::full(b, getScalarType(keys.element()),
                             isSigned ? -std::ldexp(1, width - 1) : 0));
  }
  RankedTensorType type = keys.type().clone(getCapacity(extents));
  auto top = chlo::TopKOp::create(b, type, type.clone(b.getI32Type()), keys,
                                  type.getShape().back());
  Expr values(b, top.getValues());
  if (usesKeys)
    values = flipNegative(values).bitcast(wide).convert(element);
  return give({values, top.getIndices()}, extents, b);
}

bool OpLowering::callComputation(Region &body, TypeRange arguments,
                                 TypeRange results) {
  auto callees = op->getAttrOfType<ArrayAttr>("called_computations");
  auto callee = callees && callees.size() == 1
                    ? dyn_cast<FlatSymbolRefAttr>(callees[0])
                    : nullptr;
  auto function = callee ? SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
                               op, callee.getAttr())
                         : nullptr;
  if (!function || !getOnlyBlock(function) ||
      !llvm::equal(function.front().getArgumentTypes(), arguments) ||
      !llvm::equal(function.front().back().getOperandTypes(), results))
    return false;
  buildBody(b, body, arguments, [&](ValueRange values) -> Values {
    return func::CallOp::create(b, callee, results, values).getResults();
  });
  return true;
}

/// Is exact, by a sort.
Results OpLowering::lowerApproxTopK() {
  unsigned count = op->getNumResults();
  auto options = op->getAttrOfType<DictionaryAttr>("mhlo.backend_config");
  auto along = options ? options.getAs<IntegerAttr>("reduction_dim") : nullptr;
  if (!along || op->getNumOperands() < 2 * count)
    return refuseMisfit();
  Results inputs = getAlike(op->getOperands().take_front(count));
  if (!inputs)
    return std::nullopt;
  SmallVector<Type> pairs;
  for (const Sized &input : *inputs)
    pairs.append(2, getScalarType(input.tensor.element()));
  auto dim = static_cast<int64_t>(along.getValue().getLimitedValue(kMaxRank));
  Region comparator;
  if (!areDims(dim, rankOf(op->getResult(0))) ||
      !callComputation(comparator, pairs, getScalarType(b.getI1Type())))
    return refuseMisfit();
  std::optional<Size> k = shapeOf(op->getResult(0))[dim];
  if (typeOf(op->getResult(0)).isDynamicDim(dim))
    k = folder.get(op->getOperands().back(), 0);
  if (!k)
    return refuseDataDependent();
  Results sorted = lowerSort(*inputs, dim, /*isStable=*/true, comparator);
  for (size_t i = 0; sorted && i < count; ++i)
    (*sorted)[i] = b.slice((*sorted)[i], dim, Size(0), *k);
  return sorted;
}

// Windows.

std::optional<OpLowering::SizedWindow>
OpLowering::getStaticWindow(int64_t rank, Attribute padding) {
  if (!Rule(op, 3).window(rank, cast_if_present<DenseIntElementsAttr>(padding)))
    return std::nullopt;
  Window window = getWindow(op);
  return SizedWindow{
      getWhole(window.sizes),     getWhole(window.strides),
      getWhole(window.dilations), getWhole(window.inputDilations),
      getWhole(window.low),       getWhole(window.high)};
}

/// Appends to `fitted` a static window that does along `dim` of the `inputs`
/// what entry `i` of `window` does, and gives the number of its positions. It
/// may have more positions than that. Only the window's size may still vary.
Size OpLowering::fitWindow(MutableArrayRef<Sized> inputs, ValueRange fillers,
                           int64_t dim, const SizedWindow &window, size_t i,
                           Window &fitted) {
  Size low = window.low[i], step = window.inputDilations[i];
  Size room = low + dilate(inputs[0].extents[dim], step) + window.high[i] -
              dilate(window.sizes[i], window.dilations[i]);
  Size count = max(divideFloor(room, window.strides[i]) + 1, 0);
  if (!low.isConstant() || !step.isConstant()) {
    for (auto [x, filler] : llvm::zip(inputs, fillers))
      x = b.pad(x, dim, filler, low, 0, step - 1);
    low = 0, step = 1;
  }
  int64_t size = window.sizes[i].getMax(), stride = window.strides[i].getMax(),
          dilation = window.dilations[i].getMax();
  Size needed = (count.getMax() - 1) * stride + dilate(size, dilation) - low -
                dilate(inputs[0].tensor.shape()[dim], step);
  fitted.sizes.push_back(size);
  fitted.strides.push_back(stride);
  fitted.dilations.push_back(dilation);
  fitted.inputDilations.push_back(step.getConstant());
  fitted.low.push_back(low.getConstant());
  fitted.high.push_back(std::max(
      needed.getConstant(), std::min<int64_t>(window.high[i].getMax(), 0)));
  return count;
}

Results OpLowering::lowerWindow(ValueRange operands, SizedWindow window,
                                Region &body) {
  Results inputs = getAlike(operands.take_front(op->getNumResults()));
  if (!inputs)
    return std::nullopt;
  ValueRange inits = operands.drop_front(inputs->size());
  Sized &x = inputs->front();
  if (std::ssize(window.sizes) != x.rank() || inits.size() != inputs->size())
    return refuseMisfit();

  Window fitted;
  Extents extents;
  Shape masked;
  for (int64_t dim : llvm::seq(x.rank())) {
    Size &size = window.sizes[dim], &stride = window.strides[dim],
         &dilation = window.dilations[dim], &low = window.low[dim],
         &high = window.high[dim], &step = window.inputDilations[dim];
    Size length = x.extents[dim];
    for (Size positive : {size, stride, dilation, step})
      b.requireAtLeast(positive, 1);
    if (b.hasFailed)
      return std::nullopt;
    if (high.getMax() > 0)
      masked.push_back(dim);
    // A running sum may as well run over the whole capacity.
    if (x.varies(dim) && areEqual(size, length) && stride == Size(1) &&
        dilation == Size(1) && step == Size(1) &&
        areEqual(low + high, length - 1) &&
        (low == Size(0) || high == Size(0))) {
      size = x.tensor.shape()[dim];
      (low == Size(0) ? high : low) = size - 1;
    }
    if (size.isConstant() && stride.isConstant() && dilation.isConstant()) {
      extents.push_back(fitWindow(*inputs, inits, dim, window, dim, fitted));
      continue;
    }

    // Other windows that vary are gathered side by side, at their capacity.
    Size room = low + dilate(length, step) + high - dilate(size, dilation);
    Size count = max(divideFloor(room, stride) + 1, 0);
    int64_t most = size.getMax();
    Expr at = b.getPositions(count.getMax() * most, 0);
    Expr tap = at - at / most * most;
    Expr from = at / most * b.splat(stride, at) + tap * b.splat(dilation, at);
    for (auto [input, init] : llvm::zip(*inputs, inits)) {
      input = b.take(b.pad(input, dim, init, low, high, step - 1), dim, from,
                     count * most);
      ArrayRef<int64_t> shape = input.tensor.shape();
      input.tensor = select((tap < b.splat(size, tap)).broadcast(shape, dim),
                            input.tensor, Expr(b, init).broadcast(shape));
    }
    size = stride = most, dilation = step = 1, low = high = 0;
    extents.push_back(fitWindow(*inputs, inits, dim, window, dim, fitted));
  }
  ReduceWindowOp lowered =
      createReduceWindow(b, getTensors(*inputs), inits, fitted);
  lowered.getBody().takeBody(body);
  for (auto [result, old] : llvm::zip(lowered.getResults(), op->getResults()))
    result.setType(typeOf(result).clone(elementTypeOf(old)));
  skipPadding(lowered, x, masked);
  return give(lowered.getResults(), extents, b);
}

/// The operands are the inputs, their initial values, and then the window.
Results OpLowering::lowerDynamicWindow() {
  unsigned count = op->getNumResults();
  if (op->getNumOperands() != 2 * count + 5)
    return refuseMisfit();
  std::array<Extents, 5> lists;
  for (auto [i, list] : llvm::enumerate(lists)) {
    auto sizes = getSizes(op->getOperand(2 * count + i),
                          in(0).rank() * (i == 4 ? 2 : 1));
    if (!sizes)
      return std::nullopt;
    list = *sizes;
  }
  SizedWindow window{lists[0], lists[1], lists[3], lists[2]};
  for (auto [i, amount] : llvm::enumerate(lists[4]))
    (i % 2 == 0 ? window.low : window.high).push_back(amount);
  ValueRange operands = op->getOperands().drop_back(5);
  SmallVector<Type> scalars(operands.drop_front(count).getTypes());
  SmallVector<Type> pairs = scalars;
  pairs.append(scalars);
  Region body;
  if (llvm::any_of(operands.drop_front(count), rankOf) ||
      !callComputation(body, pairs, scalars))
    return refuseMisfit();
  // Later passes recognise a sum or a maximum only without the call around it.
  auto call = cast<func::CallOp>(body.front().front());
  Region &callee =
      SymbolTable::lookupNearestSymbolFrom(op, call.getCalleeAttr())
          ->getRegion(0);
  Region inlined;
  buildBody(b, inlined, pairs, [&](ValueRange arguments) {
    return inlineBody(b, callee, arguments);
  });
  return lowerWindow(operands, window, inlined);
}

Results OpLowering::lowerSelectAndScatter(SelectAndScatterOp select) {
  Sized x = in(0), source = in(1);
  auto window = getStaticWindow(x.rank(), select.getPaddingAttr());
  if (!window)
    return std::nullopt;
  if (source.rank() != x.rank())
    return refuseMisfit();
  Window fitted;
  Extents counts;
  for (int64_t dim : llvm::seq(x.rank()))
    counts.push_back(fitWindow(x, {}, dim, *window, dim, fitted));
  source = b.conform(source, counts);
  source.tensor = b.fit(source.tensor, fitted.getPositions(x.tensor.shape()));
  auto lowered = cast<SelectAndScatterOp>(copy(
      {x.tensor, b.mark(source), select.getInitValue()}, x.tensor.shape()));
  lowered.setPaddingAttr(
      getPaddingAttr(b.getContext(), fitted.low, fitted.high));
  setOperandExtents(lowered, {x.extents, counts});
  return give(lowered->getResults(), x.extents, b);
}

Results OpLowering::lowerConvolution(Value padding) {
  Sized x = in(0), filters = in(1);
  // Both forms of the op have the same attributes, but for the padding.
  auto convolution = cast<ConvolutionOp>(b.create(
      b.getLoc(), b.getStringAttr(ConvolutionOp::getOperationName()),
      op->getOperands().take_front(2), op->getResultTypes(), op->getAttrs()));
  ConvDimensionNumbersAttr dims = convolution.getDimensionNumbers();
  ArrayRef<int64_t> pixels = dims.getInputSpatialDimensions(),
                    taps = dims.getKernelSpatialDimensions();
  int64_t batch = dims.getInputBatchDimension(),
          feature = dims.getInputFeatureDimension(),
          summed = dims.getKernelInputFeatureDimension(),
          produced = dims.getKernelOutputFeatureDimension();
  Shape outputDims = joinDims(
      {dims.getOutputBatchDimension(), dims.getOutputFeatureDimension()},
      dims.getOutputSpatialDimensions());
  for (const Shape &named : {joinDims({batch, feature}, pixels),
                             joinDims({summed, produced}, taps), outputDims})
    if (std::ssize(named) != x.rank() || filters.rank() != x.rank() ||
        !areDims(named, x.rank()))
      return refuseMisfit();
  auto window =
      OpLowering(convolution, b, folder, shapes)
          .getStaticWindow(std::ssize(taps), convolution.getPaddingAttr());
  std::optional<Extents> amounts =
      padding ? getSizes(padding, 2 * std::ssize(taps)) : Extents();
  if (!window || !amounts)
    return std::nullopt;
  window->sizes = pick(filters.extents, taps);
  for (auto [i, amount] : llvm::enumerate(*amounts))
    (i % 2 == 0 ? window->low : window->high)[i / 2] = amount;

  int64_t featureGroups = convolution.getFeatureGroupCount(),
          batchGroups = convolution.getBatchGroupCount();
  if (featureGroups < 1 || batchGroups < 1)
    return refuseMisfit();
  if ((featureGroups > 1 && x.varies(feature)) ||
      (batchGroups > 1 && x.varies(batch)) ||
      (featureGroups * batchGroups > 1 && filters.varies(produced)))
    return refuse("needs groups of a fixed size");
  b.setInsertionPoint(convolution);
  if (featureGroups == 1)
    filters = b.conform(filters, summed, x.extents[feature]);
  for (auto [dim, isReversed] : llvm::zip(
           taps, convolution.getWindowReversal().value_or(ArrayRef<bool>())))
    if (isReversed)
      filters = b.reverse(filters, dim);
  convolution.removeWindowReversalAttr();

  Window fitted;
  Extents extents(x.rank());
  extents[outputDims[0]] = divideFloor(x.extents[batch], batchGroups);
  extents[outputDims[1]] = filters.extents[produced];
  Shape shape = getCapacity(extents);
  for (auto [i, dim] : llvm::enumerate(pixels))
    extents[outputDims[2 + i]] =
        fitWindow(x, getZero(x), dim, *window, i, fitted);
  for (auto [i, count] :
       llvm::enumerate(fitted.getPositions(pick(x.tensor.shape(), pixels))))
    shape[outputDims[2 + i]] = count;
  // No window of a live result reaches past the input, but for these.
  Shape reached = {feature};
  for (auto [i, dim] : llvm::enumerate(pixels))
    if (window->high[i].getMax() > 0 || filters.varies(taps[i]))
      reached.push_back(dim);
  Value lhs = b.fill({b.mark(x), x.extents}, reached, getZero(x));
  Value rhs = b.fill(filters, joinDims(taps, summed), getZero(filters));
  convolution->setOperands({lhs, rhs});
  convolution.setLhsDilation(fitted.inputDilations);
  convolution.setPaddingAttr(
      getPaddingAttr(b.getContext(), fitted.low, fitted.high));
  convolution.getResult().setType(
      RankedTensorType::get(shape, elementTypeOf(convolution)));
  b.setInsertionPoint(op);
  return give(convolution->getResults(), extents, b);
}

} // namespace weir::importer
