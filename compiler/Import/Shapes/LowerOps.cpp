//===- LowerOps.cpp - One op on varying sizes, as ops on capacities -------===//
// Most ops only take static types: what they make of padding is padding too.

#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Import/Shapes/BoundShapes.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "compiler/Import/Stablehlo/ShardingText.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::importer {
using namespace stablehlo;

// What all lowerings share.

std::nullopt_t OpLowering::refuse(const Twine &reason) const {
  StringRef call = getCustomCallName(op);
  emitError(op->getLoc()) << (call.empty() ? "op '" : "custom call '")
                          << (call.empty() ? op->getName().getStringRef()
                                           : call)
                          << "' " << reason;
  return std::nullopt;
}

std::nullopt_t OpLowering::refuseMisfit() const {
  return refuse("has attributes or types that do not fit its operands");
}

std::nullopt_t OpLowering::refuseDataDependent() const {
  if (std::optional<Size> size = folder.getOverflow()) {
    InFlightDiagnostic error = emitError(op->getLoc());
    error
        << "the size " << size->str() << " can reach " << size->getMax()
        << ", which is too large for the type that the program computes it in";
    blameDimension(error, *size);
    return std::nullopt;
  }
  return refuse("has a shape that depends on data; sizes may depend only on "
                "the shapes of the arguments, so give it a fixed size and mask "
                "the rest, as `size=` does in JAX");
}

Sized OpLowering::get(Value tensor) const {
  auto found = shapes.find(tensor);
  return {{b, tensor},
          found == shapes.end() ? getWhole(shapeOf(tensor)) : found->second};
}

Results OpLowering::getAlike(ValueRange tensors) {
  SmallVector<Sized, 1> alike;
  for (Value tensor : tensors) {
    if (rankOf(tensor) != rankOf(tensors[0]))
      return refuseMisfit();
    alike.push_back(b.conform(get(tensor), get(tensors[0]).extents));
  }
  return alike.empty() ? refuseMisfit() : Results(alike);
}

std::optional<Extents> OpLowering::getSizes(Value vector, int64_t count) const {
  ArrayRef<int64_t> declared;
  if (count < 0)
    count = std::ssize(declared = shapeOf(op->getResults().back()));
  if (typeOf(vector).getNumElements() != count)
    return refuseMisfit();
  Extents sizes;
  for (int64_t i : llvm::seq(count)) {
    std::optional<Size> size = folder.get(vector, i);
    if (!declared.empty() && ShapedType::isStatic(declared[i]))
      size = declared[i];
    if (!size)
      return refuseDataDependent();
    sizes.push_back(*size);
  }
  return sizes;
}

/// Looks through the ops that put a vector of starts together, so that a loop
/// needs no kernel to make that vector.
Scalar OpLowering::getElement(Value vector, int64_t position, int depth) {
  constexpr int kMaxDepth = 8;
  int64_t count = typeOf(vector).getNumElements();
  position = count == 1 ? 0 : position;
  if (std::optional<Size> size = folder.get(vector, position))
    return *size;
  if (rankOf(vector) == 0)
    return Expr(b, vector);
  Operation *source = vector.getDefiningOp();
  auto isInteger = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape() && tensor.getRank() <= 1 &&
           tensor.getElementType().isInteger();
  };
  if (source && depth < kMaxDepth && rankOf(vector) == 1 &&
      llvm::all_of(source->getOperandTypes(), isInteger)) {
    int64_t rest = isa<BroadcastInDimOp>(source) ? 0 : position;
    if (isa<ConcatenateOp, ReshapeOp, BroadcastInDimOp>(source))
      for (Value part : source->getOperands()) {
        int64_t size = typeOf(part).getNumElements();
        if (rest < size && (size == 1 || !isa<BroadcastInDimOp>(source)))
          return getElement(part, rest, depth + 1);
        rest -= size;
      }
    if (isa<ClampOp>(source) && source->getNumOperands() == 3 &&
        llvm::all_equal(source->getOperandTypes())) {
      auto at = [&](unsigned i) {
        return b.toTensor(
            getElement(source->getOperand(i), position, depth + 1),
            elementTypeOf(vector));
      };
      Expr low = at(0), raised = max(at(1), low);
      return min(raised, at(2));
    }
  }
  return Expr(b, vector)
      .reshape(count)
      .slice(0, position, position + 1)
      .reshape({});
}

Operation *OpLowering::copy(ValueRange operands, ArrayRef<int64_t> shape) {
  Operation *copy = b.cloneWithoutRegions(*op);
  copy->setOperands(operands);
  for (auto [to, from] : llvm::zip(copy->getRegions(), op->getRegions()))
    to.takeBody(from);
  for (Value result : copy->getResults())
    result.setType(RankedTensorType::get(shape, elementTypeOf(result)));
  return copy;
}

Results OpLowering::give(ValueRange tensors, const Extents &extents,
                         SizedBuilder &b) {
  return llvm::map_to_vector<1>(
      tensors, [&](Value tensor) { return Sized{{b, tensor}, extents}; });
}

Results OpLowering::keep(ValueRange operands, const Extents &extents) {
  return give(copy(operands, getCapacity(extents))->getResults(), extents, b);
}

bool OpLowering::areDims(ArrayRef<int64_t> dims, int64_t rank) {
  return llvm::all_of(dims, [&](int64_t dim) {
    return dim >= 0 && dim < rank && llvm::count(dims, dim) == 1;
  });
}

// Ops that treat all positions alike.

/// Scalars stay as they are, and CHLO's ops broadcast as NumPy does.
Results OpLowering::lowerElementwise() {
  bool broadcasts = op->getName().getStringRef().starts_with("chlo.broadcast_");
  int64_t rank = rankOf(op->getResult(0));
  bool addsDim = isa<BitcastConvertOp>(op) && in(0).rank() == rank - 1;
  if (isa<BitcastConvertOp>(op) && in(0).rank() != rank) {
    Extents extents = in(0).extents;
    extents.resize(rank, addsDim ? shapeOf(op->getResult(0)).back() : 0);
    return keep(op->getOperands(), extents);
  }
  SmallVector<std::optional<Size>> shape(rank);
  Values operands;
  for (Value operand : op->getOperands()) {
    Sized x = get(operand);
    if (x.rank() > rank ||
        (x.rank() % std::max<int64_t>(rank, 1) && !broadcasts))
      return refuseMisfit();
    for (int64_t dim : llvm::seq(x.rank())) {
      std::optional<Size> &size = shape[rank - x.rank() + dim];
      if (!broadcasts || x.extents[dim] != Size(1))
        x = b.conform(x, dim, *(size = size.value_or(x.extents[dim])));
    }
    operands.push_back(x.tensor);
  }
  return keep(operands, llvm::map_to_vector<4>(
                            shape, [](auto size) { return size.value_or(1); }));
}

/// Each result has the shape of the operand with the same number.
Results OpLowering::lowerIdentity() {
  if (op->getNumOperands() < op->getNumResults())
    return refuseMisfit();
  Operation *same = copy(op->getOperands(), {});
  SmallVector<Sized, 1> results;
  for (auto [result, operand] :
       llvm::zip(same->getResults(), op->getOperands())) {
    result.setType(operand.getType());
    results.push_back({{b, result}, get(operand).extents});
  }
  return results;
}

Results OpLowering::lowerBroadcast(ArrayRef<int64_t> dims,
                                   const std::optional<Extents> &extents) {
  Sized x = in(0);
  if (!extents)
    return std::nullopt;
  if (std::ssize(dims) != x.rank() || !areDims(dims, std::ssize(*extents)))
    return refuseMisfit();
  for (auto [dim, to] : llvm::enumerate(dims))
    if (x.extents[dim] != Size(1))
      x = b.conform(x, dim, (*extents)[to]);
  Type type = x.tensor.type().clone(getCapacity(*extents));
  return give({BroadcastInDimOp::create(b, type, x.tensor, dims)}, *extents, b);
}

Results OpLowering::lowerConcatenate(int64_t dim) {
  SmallVector<Sized> parts;
  for (Value operand : op->getOperands()) {
    Extents extents = in(0).extents;
    if (rankOf(operand) != std::ssize(extents) ||
        !areDims(dim, rankOf(operand)))
      return refuseMisfit();
    extents[dim] = get(operand).extents[dim];
    parts.push_back(b.conform(get(operand), extents));
  }
  if (parts.empty())
    return refuseMisfit();
  // Parts stay where they are, up to the first whose size varies.
  SmallVector<Sized> runs;
  for (ArrayRef<Sized> rest = parts; !rest.empty();) {
    Extents extents = rest[0].extents;
    SmallVector<Expr> run = {rest.consume_front().tensor};
    while (!rest.empty() && extents[dim].isConstant()) {
      extents[dim] = extents[dim] + rest[0].extents[dim];
      run.push_back(rest.consume_front().tensor);
    }
    runs.push_back({run.size() == 1 ? run[0] : concatenate(run, dim), extents});
  }
  Sized whole = runs[0];
  for (const Sized &run : llvm::drop_begin(runs))
    whole = b.concatenate(whole, run, dim);
  return {{whole}};
}

Results OpLowering::lowerPad(const std::optional<Extents> &low,
                             const std::optional<Extents> &high,
                             const std::optional<Extents> &interior) {
  Sized x = in(0);
  for (const std::optional<Extents> &amounts : {low, high, interior}) {
    if (!amounts)
      return std::nullopt;
    if (std::ssize(*amounts) != x.rank() ||
        llvm::any_of(*amounts, [](Size size) {
          return size.getMin() < -kMaxElements || size.getMax() > INT32_MAX;
        }))
      return refuseMisfit();
  }
  for (int64_t dim : llvm::seq(x.rank()))
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
    x = b.pad(x, dim, op->getOperand(1), (*low)[dim], (*high)[dim],
              (*interior)[dim]);
  return {{x}};
}

// Algorithms.

/// An op on the last `innerRank` dimensions, for each position of the others.
/// Square matrices whose size varies go on as identity matrices, and their
/// right-hand sides as zeros.
Results OpLowering::lowerBatched(int64_t innerRank) {
  Sized a = in(0), x = get(op->getOperands().back());
  int64_t batch = a.rank() - innerRank;
  if (batch < 0 || x.rank() != a.rank())
    return refuseMisfit();
  for (int64_t dim : llvm::seq(batch))
    x = b.conform(x, dim, a.extents[dim]);
  Values operands = {b.mark(a), b.mark(x)};
  operands.resize(op->getNumOperands());
  if (!isWhole(ArrayRef(a.extents).drop_front(batch),
               a.tensor.shape().drop_front(batch))) {
    if (isa<FftOp>(op) || !areEqual(a.extents[batch], a.extents.back()))
      return refuse("needs a fixed size along the dimensions that it works on");
    Size size = a.extents.back();
    a = b.conform(a, batch, size);
    Expr row = b.getPositions(a.tensor.shape(), batch);
    Expr column = b.getPositions(a.tensor.shape(), batch + 1);
    operands[0] = select(max(row, column) < b.splat(size, row), b.mark(a),
                         (row == column).convert(a.tensor.element()));
    if (auto solve = dyn_cast<TriangularSolveOp>(op)) {
      int64_t dim = batch + !solve.getLeftSide();
      x = b.conform(x, dim, size);
      operands[1] = b.fill({b.mark(x), x.extents}, dim,
                           Expr::full(b, getScalarType(x.tensor.element()), 0));
    }
  }

  Operation *same = copy(operands, {});
  SmallVector<Sized, 1> results;
  for (auto [result, old] : llvm::zip(same->getResults(), op->getResults())) {
    Extents extents = x.extents;
    if (rankOf(old) > x.rank())
      return refuseMisfit();
    extents.resize(rankOf(old));
    for (auto [extent, declared] : llvm::zip(extents, shapeOf(old)))
      extent = ShapedType::isStatic(declared) ? declared : extent;
    result.setType(typeOf(result).clone(getCapacity(extents)));
    results.push_back({{b, result}, extents});
  }
  return results;
}

/// Philox's bits depend only on their row-major position.
Results OpLowering::lowerRandomBits() {
  auto algorithm = op->getAttrOfType<RngAlgorithmAttr>("rng_algorithm");
  if (op->getNumOperands() != 2 || op->getNumResults() != 2 || !algorithm ||
      !elementTypeOf(op->getResult(1)).isIntOrFloat())
    return refuseMisfit();
  Expr state = in(0).tensor;
  if (algorithm.getValue() == RngAlgorithm::THREE_FRY ||
      state.shape() != ArrayRef<int64_t>(2))
    return refuse("needs a fixed size, unless it is Philox with two words");
  std::optional<Extents> extents = getSizes(op->getOperand(1));
  if (!extents)
    return std::nullopt;
  Size count = product(*extents);
  Type element = elementTypeOf(op->getResult(1));
  auto flat = RngBitGeneratorOp::create(
      b, state.type(), RankedTensorType::get(getCapacity(count), element),
      algorithm, state);
  Size used = divideCeil(count, element.getIntOrFloatBitWidth() == 64 ? 2 : 4);
  Expr step = Expr::iota(b, state.type(), 0) * b.splat(used, state);
  return {{{state + step, {2}},
           b.reshape({{b, flat.getOutput()}, {count}}, *extents)}};
}

Results OpLowering::lowerCustomCall(StringRef name) {
  // JAX appends the shape of each result whose size varies.
  auto marks =
      op->getAttrOfType<DenseIntElementsAttr>("indices_of_shape_operands");
  Values resultShapes;
  if (marks && marks.size() == op->getNumResults() &&
      marks.size() <= op->getNumOperands()) {
    resultShapes = op->getOperands().take_back(marks.size());
    op->eraseOperands(op->getNumOperands() - marks.size(), marks.size());
    op->removeAttr("indices_of_shape_operands");
  }
  if (op->getNumOperands() == 0 && resultShapes.empty())
    return refuseDataDependent();
  name.consume_front("stablehlo.");
  if (name == "dynamic_reduce_window")
    return lowerDynamicWindow();
  if (name == "dynamic_rng_bit_generator")
    return lowerRandomBits();
  if (name == "ApproxTopK" || name == "dynamic_approx_top_k")
    return lowerApproxTopK();
  if (name == "LuDecomposition" && op->getNumOperands() == 1)
    return lowerBatched(2);
  if (name == "dynamic_top_k" || name == "mhlo.topk") {
    std::optional<Size> k = folder.get(op->getOperands().back(), 0);
    if (name == "mhlo.topk" && op->getNumResults() && rankOf(op->getResult(0)))
      k = shapeOf(op->getResult(0)).back();
    return k && k->getMin() != ShapedType::kDynamic ? lowerTopK(*k)
                                                    : refuseDataDependent();
  }
  if (resultShapes.empty())
    return lowerIdentity();
  if (bool enters = name == "SPMDFullToShardShape";
      op->getNumOperands() == 1 && (enters || name == "SPMDShardToFullShape"))
    return lowerShapeCall(enters, resultShapes[0]);

  // What is left is a hint, or is refused later along with other ops.
  Operation *same = copy(op->getOperands(), {});
  SmallVector<Sized, 1> results;
  for (auto [result, old, shape] :
       llvm::zip(same->getResults(), op->getResults(), resultShapes)) {
    std::optional<Extents> extents = getSizes(shape, rankOf(old));
    if (!extents)
      return std::nullopt;
    if (op->getNumOperands() == 1 && in(0).rank() == rankOf(old) &&
        llvm::equal(in(0).extents, *extents, areEqual))
      extents = in(0).extents;
    result.setType(typeOf(result).clone(getCapacity(*extents)));
    results.push_back({{b, result}, *extents});
  }
  return results;
}

Results OpLowering::run() {
  StringRef name = op->getName().getStringRef();
  if (op->hasTrait<OpTrait::Elementwise>() ||
      isa<ClampOp, MapOp, chlo::ConstantLikeOp>(op) ||
      (op->isRegistered() && name.starts_with("chlo.broadcast_")))
    return lowerElementwise();
  if (isa<OptimizationBarrierOp, TransferOp, BarrierOp, BatchNormInferenceOp>(
          op) ||
      llvm::is_contained({"sdy.sharding_constraint", "sdy.reshard",
                          "sdy.propagation_barrier", "sdy.sharding_group"},
                         name))
    return lowerIdentity();
  if (isCollective(op))
    return lowerCollective();
  auto getDeclared = [&]() -> std::optional<Extents> {
    if (!typeOf(op->getResult(0)).hasStaticShape())
      return refuseMisfit();
    return getWhole(shapeOf(op->getResult(0)));
  };
  auto reshape = [&](const std::optional<Extents> &to) {
    return to ? Results({b.reshape(in(0), *to)}) : std::nullopt;
  };

  return TypeSwitch<Operation *, Results>(op)
      .Case([&](BroadcastInDimOp op) {
        return lowerBroadcast(op.getBroadcastDimensions(), getDeclared());
      })
      .Case([&](DynamicBroadcastInDimOp op) {
        return lowerBroadcast(op.getBroadcastDimensions(),
                              getSizes(op.getOutputDimensions()));
      })
      .Case([&](BroadcastOp op) {
        Extents extents = getWhole(op.getBroadcastSizes());
        auto dims =
            llvm::seq(std::ssize(extents), in(0).rank() + std::ssize(extents));
        extents.append(in(0).extents);
        return lowerBroadcast(llvm::to_vector(dims), extents);
      })
      .Case([&](DynamicIotaOp op) -> Results {
        std::optional<Extents> extents = getSizes(op.getOutputShape());
        if (!extents)
          return std::nullopt;
        auto type =
            RankedTensorType::get(getCapacity(*extents), elementTypeOf(op));
        return {{{Expr::iota(b, type, op.getIotaDimension()), *extents}}};
      })
      .Case([&](ReshapeOp) { return reshape(getDeclared()); })
      .Case([&](DynamicReshapeOp op) {
        return reshape(getSizes(op.getOutputShape()));
      })
      .Case([&](TransposeOp op) -> Results {
        ArrayRef<int64_t> order = op.getPermutation();
        if (std::ssize(order) != in(0).rank() || !areDims(order, in(0).rank()))
          return refuseMisfit();
        return keep(op.getOperand(), pick(in(0).extents, order));
      })
      .Case([&](ReverseOp op) -> Results {
        Sized x = in(0);
        if (!areDims(op.getDimensions(), x.rank()))
          return refuseMisfit();
        for (int64_t dim : op.getDimensions())
          x = b.reverse(x, dim);
        return {{x}};
      })
      .Case(
          [&](ConcatenateOp op) { return lowerConcatenate(op.getDimension()); })
      .Case([&](PadOp op) {
        return lowerPad(getWhole(op.getEdgePaddingLow()),
                        getWhole(op.getEdgePaddingHigh()),
                        getWhole(op.getInteriorPadding()));
      })
      .Case([&](DynamicPadOp op) {
        auto at = [&](unsigned i) {
          return getSizes(op->getOperand(i), in(0).rank());
        };
        return lowerPad(at(2), at(3), at(4));
      })
      .Case<SliceOp, DynamicSliceOp, RealDynamicSliceOp>(
          [&](auto op) { return lowerSlice(op); })
      .Case([&](DynamicUpdateSliceOp op) { return lowerUpdate(op); })
      .Case([&](GatherOp op) {
        return lowerGather(op.getDimensionNumbers(),
                           getWhole(op.getSliceSizes()));
      })
      .Case([&](DynamicGatherOp op) {
        return lowerGather(op.getDimensionNumbers(),
                           getSizes(op.getSliceSizes(), in(0).rank()));
      })
      .Case([&](ScatterOp op) { return lowerScatter(op); })
      .Case([&](ReduceOp op) { return lowerReduce(op); })
      .Case([&](DotGeneralOp op) {
        return lowerDot(op.getDotDimensionNumbers());
      })
      .Case([&](DotOp) {
        return lowerDot(DotDimensionNumbersAttr::get(b.getContext(), {}, {},
                                                     in(0).rank() - 1, {0}));
      })
      .Case([&](SortOp op) -> Results {
        Results inputs = getAlike(op.getInputs());
        if (!inputs)
          return std::nullopt;
        int64_t dim = op.getDimension();
        return lowerSort(*inputs, dim < 0 ? dim + in(0).rank() : dim,
                         op.getIsStable(), op.getComparator());
      })
      .Case([&](chlo::TopKOp op) { return lowerTopK(op.getK()); })
      .Case([&](CompositeOp op) -> Results {
        if (op.getNumResults() == 0 || rankOf(op.getResult(0)) == 0 ||
            typeOf(op.getResult(0)).isDynamicDim(rankOf(op.getResult(0)) - 1))
          return refuseMisfit();
        return lowerTopK(shapeOf(op.getResult(0)).back());
      })
      .Case([&](ReduceWindowOp op) -> Results {
        auto window = getStaticWindow(std::ssize(op.getWindowDimensions()),
                                      op.getPaddingAttr());
        return window ? lowerWindow(op.getOperands(), *window, op.getBody())
                      : std::nullopt;
      })
      .Case([&](SelectAndScatterOp op) { return lowerSelectAndScatter(op); })
      .Case([&](ConvolutionOp) { return lowerConvolution(nullptr); })
      .Case([&](DynamicConvOp op) { return lowerConvolution(op.getPadding()); })
      .Case(
          [&](FftOp op) { return lowerBatched(std::ssize(op.getFftLength())); })
      .Case<CholeskyOp, TriangularSolveOp>(
          [&](auto) { return lowerBatched(2); })
      .Case([&](CustomCallOp op) {
        return lowerCustomCall(op.getCallTargetName());
      })
      .Default([&](Operation *) -> Results {
        if (name == "stablehlo.set_dimension_size")
          return refuseDataDependent();
        return refuse(op->isRegistered() ? "is not supported on varying sizes"
                                         : "is not supported");
      });
}

} // namespace weir::importer
