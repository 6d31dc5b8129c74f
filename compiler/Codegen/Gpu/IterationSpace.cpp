//===- IterationSpace.cpp - What a dispatch's kernel loops over -----------===//

#include "compiler/Codegen/Gpu/IterationSpace.h"

#include "compiler/Dialects/Weir/Precision.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace weir::codegen::gpu {

using namespace stablehlo;

int64_t getDividingLanes(int64_t count) { return std::gcd(count, kLanes); }

/// How many of the last dimensions are whole.
static size_t countWholeDims(const Box &box) {
  size_t dims = 0;
  while (dims < box.shape.size() && box.takeBack(dims + 1).isWhole())
    ++dims;
  return dims;
}

Box getRun(const Box &box) {
  return box.takeBack(std::min(countWholeDims(box) + 1, box.shape.size()));
}

Box inVectors(const Box &box, int64_t lanes) {
  Box run = getRun(box), vectors = box.dropBack(run.shape.size());
  vectors.shape.push_back(run.getCapacity() / lanes);
  vectors.extents.push_back(divideCeil(run.getCount(), lanes));
  return vectors;
}

int64_t getGrain(const Box &box) {
  return (box.isPrefix() ? box : box.takeBack(countWholeDims(box)))
      .getCapacity();
}

IntegerType getOffsetType(fusion::DispatchOp dispatch) {
  // Leaves room for indices that overshoot a tensor, as the last tile's do.
  auto isLarge = [](Value value) { return countElements(value) > 1 << 30; };
  bool isWide = false;
  dispatch.walk([&](Operation *op) {
    isWide |= llvm::any_of(op->getOperands(), isLarge);
  });
  return IntegerType::get(dispatch.getContext(), isWide ? 64 : 32);
}

std::optional<int64_t> getContiguousDim(TransposeOp op,
                                        ArrayRef<int64_t> shape) {
  if (countElements(op) != product(shape))
    return std::nullopt;
  IndexPool pool;
  Point point = pool.getPoint(shape);
  Point source = getOperandPoint(op, reshapePoint(point, shape, shapeOf(op)));
  Index offset = linearize(source, shapeOf(op.getOperand()));
  for (int64_t dim = 0; dim + 1 < std::ssize(shape); ++dim)
    if (shape[dim] >= kSectorElements && offset.getStride(point[dim]) == 1)
      return dim;
  return std::nullopt;
}

int64_t getReducedSize(ReduceOp op) {
  return product(pick(shapeOf(op.getOperand(0)), op.getDimensions()));
}

Box getReducedBox(ReduceOp op) {
  Shape dims(op.getDimensions());
  llvm::sort(dims);
  return getOperandBox(op, 0).pick(dims);
}

SmallVector<ReduceOp> getPasses(fusion::DispatchOp dispatch) {
  RowSpace space(dispatch);
  return llvm::filter_to_vector(dispatch.getOps<ReduceOp>(), [&](ReduceOp op) {
    return countElements(op.getResult(0)) == space.rows.getCapacity() &&
           getReducedSize(op) == space.row.getCapacity();
  });
}

bool hasWholeRows(fusion::DispatchOp dispatch) {
  // Only a reduction must stop exactly. Stores may go on into the padding.
  return llvm::all_of(getPasses(dispatch), [&](ReduceOp op) {
    return getReducedBox(op).isWhole() && RowSpace(dispatch).row.isWhole();
  });
}

int64_t getReducedRun(fusion::DispatchOp dispatch) {
  auto getRunOf = [](Operation *op) {
    return getRun(getReducedBox(cast<ReduceOp>(op))).getCapacity();
  };
  if (dispatch.getKind() != fusion::Kind::Rows)
    return getRunOf(dispatch.getDominantOp());
  int64_t run = getRun(RowSpace(dispatch).row).getCapacity();
  for (ReduceOp op : getPasses(dispatch))
    run = std::gcd(run, getRunOf(op));
  return run;
}

bool reducesLastDim(ReduceOp op) {
  return getRowSize(op) != 0 ||
         llvm::is_contained(op.getDimensions(), rankOf(op.getOperand(0)) - 1);
}

static bool isShortInteger(Value tensor) {
  IndexPool pool;
  tensor = traceElement(tensor, pool.getPoint(shapeOf(tensor)), pool).value;
  if (auto splat = dyn_cast_or_null<FloatAttr>(getSplatElement(tensor)))
    return splat.getValue().isInteger() &&
           std::abs(splat.getValueAsDouble()) <= UINT16_MAX;
  return !elementTypeOf(tensor).isFloat() &&
         elementTypeOf(tensor).getIntOrFloatBitWidth() <= 16;
}

std::optional<Packing> Packing::find(const Contraction &gemm,
                                     const Contraction::Operand &operand) {
  IndexPool pool;
  // Any patch of `shape`, of which one length is 1.
  auto trace = [&](Patch shape) {
    auto anywhere = [&](int64_t size, int64_t length) {
      return pool.getVariable(llvm::divideCeilSigned(size, length)) * length +
             pool.getLane(length);
    };
    return traceElement(operand.value,
                        operand.locate(pool.getVariable(gemm.batches),
                                       anywhere(gemm.getK(), shape.k),
                                       anywhere(operand.size, shape.mn)),
                        pool);
  };
  auto op = trace({}).value.getDefiningOp<DequantizeOp>();
  auto isSingle = [](Value tensor) {
    return elementTypeOf(tensor).isFloat() && !elementTypeOf(tensor).isF64();
  };
  if (!op || operand.isPadded || !operand.box.isPrefix() ||
      !gemm.kBox.isPrefix() ||
      !llvm::all_of(ValueRange{op, operand.value, gemm.result}, isSingle))
    return std::nullopt;

  int64_t codes = op.getCodesPerWord();
  auto isWord = [&](Patch shape) {
    Point point = trace(shape).point;
    return weir::getLanes(getWordPoint(op, point)) == 1 &&
           point[op.getAxis()] % codes == pool.getLane(codes);
  };
  Packing packing{op, isWord({codes, 1}) ? Patch{codes, 1} : Patch{1, codes}};
  if (!isWord(packing.word))
    return std::nullopt;
  for (int64_t Patch::*length : {&Patch::k, &Patch::mn}) {
    Patch shape;
    shape.*length = kSplitKUnit;
    while (weir::getLanes(getBlockPoint(op, trace(shape).point)) > 1)
      shape.*length /= 2;
    packing.block.*length = shape.*length;
  }
  packing.hasWholeZeros = isShortInteger(op.getZeros());
  return packing;
}

static Element traceAtZero(Value value, const Point &point) {
  return traceElement(value, point, [](auto &&...) { return Index(); });
}

/// The element that `element` is computed from in the largest input, as in the
/// codes of `codes * scale`. Null if none is found within `depth` ops.
static Element findInput(const Element &element, int depth = 8) {
  Operation *op = element.value.getDefiningOp();
  if (!op)
    return element;
  // Fields of a word are joined in its place, so any one of them will do.
  if (auto join = dyn_cast<stablehlo::ConcatenateOp>(op); join && depth > 0) {
    Point point = element.point;
    if (int64_t size = shapeOf(op->getOperand(0))[join.getDimension()])
      point[join.getDimension()] = point[join.getDimension()] % size;
    return findInput(traceAtZero(op->getOperand(0), point), depth - 1);
  }
  Element largest;
  if (depth > 0 && isElementwise(op))
    for (Value operand : op->getOperands()) {
      Element input = findInput(traceAtZero(operand, element.point), depth - 1);
      if (input.value && (!largest.value || countElements(input.value) >
                                                countElements(largest.value)))
        largest = input;
    }
  return largest;
}

bool isKMajor(const Contraction::Operand &operand) {
  auto getOffset = [&](int64_t k, int64_t mn) -> int64_t {
    Element element = traceAtZero(operand.value, operand.locate(0, k, mn));
    if (auto op = element.value.getDefiningOp<DequantizeOp>()) {
      // A shorter step may stay inside a word.
      int64_t step = op.getCodesPerWord();
      element =
          traceAtZero(operand.value, operand.locate(0, k * step, mn * step));
      element = traceAtZero(op.getWords(), getWordPoint(op, element.point));
    }
    Element input = findInput(element);
    return input.value
               ? linearize(input.point, shapeOf(input.value)).getConstant()
               : 0;
  };
  // A stride of zero is unknown or a broadcast, and counts as the longest.
  int64_t origin = getOffset(0, 0);
  auto getStride = [&](int64_t k, int64_t mn) {
    // A program may unpack this many neighbours from one word.
    constexpr int64_t kMaxFields = 16;
    int64_t stride = getOffset(k, mn) - origin;
    return stride != 0
               ? kMaxFields * std::abs(stride)
               : std::abs(getOffset(kMaxFields * k, kMaxFields * mn) - origin);
  };
  int64_t strideK = getStride(1, 0), strideMn = getStride(0, 1);
  return strideK != 0 && (strideMn == 0 || strideK < strideMn);
}

Type getUnwidenedType(Value operand) {
  IndexPool pool;
  Type type = elementTypeOf(operand);
  Type source = elementTypeOf(
      traceElement(operand, pool.getPoint(shapeOf(operand)), pool).value);
  bool isWidened = type.isF32() || (type.isInteger(32) && source.isInteger());
  return isWidened ? source : type;
}

Type getFactorType(const Contraction &gemm, int computeCapability) {
  Type sum = elementTypeOf(gemm.result), type = elementTypeOf(gemm.lhs.value);
  if (computeCapability == 0 || getElementBytes(sum) > 4)
    return {};
  Builder b(sum.getContext());
  std::array sources = {getUnwidenedType(gemm.lhs.value),
                        getUnwidenedType(gemm.rhs.value)};
  // Both f16 and bf16 hold every number of 8 bits, but for the widest scales.
  auto holds = [&](Type factor) {
    return llvm::all_of(sources, [&](Type source) {
      return source == factor ||
             (getElementBytes(source) == 1 && !source.isInteger(1) &&
              !isa<Float8E8M0FNUType>(source));
    });
  };
  Type factor;
  if (sum.isInteger())
    factor = holds(b.getI8Type()) ? b.getI8Type() : Type();
  else if (holds(b.getF16Type()))
    factor = b.getF16Type();
  else if (holds(b.getBF16Type()))
    factor = b.getBF16Type();
  else if (type.isF32())
    factor = getAllowedRounding(gemm.result.getDefiningOp());
  bool isOld = factor && (factor.isF16() || factor.isInteger());
  return isOld || computeCapability >= kAmpere ? factor : Type();
}

Type getCooperativeFactorType(const Contraction &gemm) {
  Type factor = getFactorType(gemm);
  bool hasUnsigned = getUnwidenedType(gemm.lhs.value).isUnsignedInteger() ||
                     getUnwidenedType(gemm.rhs.value).isUnsignedInteger();
  return !factor || factor.isTF32() || (factor.isInteger() && hasUnsigned)
             ? Type()
             : factor;
}

int64_t getWarpThreads(GpuConfigAttr config) {
  if (!config.getWarpTile())
    return 0;
  return config.getThreads() * product(config.getWarpTile().asArrayRef()) /
         product(config.getTile().asArrayRef());
}

bool fitsIntegerDot(Packing packing, int computeCapability) {
  return computeCapability != 0 && packing.op.getRoundsActivations() &&
         !packing.op.getCode().isFloat() && packing.word.mn == 1 &&
         packing.block.k >= packing.word.k;
}

int64_t getSplitKRange(int64_t sizeK, int64_t splits) {
  return llvm::alignTo(llvm::divideCeilSigned(sizeK, splits), kSplitKUnit);
}

int64_t getValueTile(ArrayRef<int64_t> tile, ArrayRef<int64_t> threadTile,
                     bool hasStages, int64_t width) {
  // Every thread needs a vector of sums, and has registers for four. Blocks of
  // over 64 keys are for GPUs with few registers, and leave it at one.
  int64_t across = tile[1] / threadTile[1];
  int64_t least = across * kLanes, most = tile[1] > 64 ? least : 4 * least;
  // Without stages, threads share out a block's keys too, four to each.
  if (!hasStages) {
    least = tile[2];
    most = across * tile[2] / threadTile[2] * kLanes;
  }
  return std::clamp<int64_t>(llvm::PowerOf2Ceil(width), least, most);
}

SortSpace::SortSpace(Operation *op)
    : inputs(op->getOperands()), dim(rankOf(inputs[0]) - 1) {
  if (auto sort = dyn_cast<SortOp>(op))
    dim = sort.getDimension();
  run = llvm::PowerOf2Ceil(shapeOf(inputs[0])[dim]);
  kept = shapeOf(op->getResult(0))[dim];
  TypeSwitch<Operation *>(op).Case<SortRunsOp, MergeRunsOp>([&](auto runs) {
    dim = runs.getDimension();
    run = runs.getRun();
    kept = runs.getKept();
  });
  length = shapeOf(inputs[0])[dim];
  lines = countElements(inputs[0]) / length;
  Box input = getOperandBox(op, 0);
  liveLines = input.pick(getOtherDims(rankOf(inputs[0]), dim));
  liveLength = input.extents[dim];
  if (!isa<chlo::TopKOp>(op))
    comparator = &op->getRegion(0);
  for (unsigned i : llvm::seq(op->getNumOperands()))
    if (!comparator || !comparator->getArgument(2 * i).use_empty() ||
        !comparator->getArgument(2 * i + 1).use_empty())
      keys.push_back(i);
  held = keys;
  for (auto [i, input] : llvm::enumerate(inputs))
    if (keys.size() + 1 == inputs.size() && !llvm::is_contained(keys, i) &&
        getElementBytes(elementTypeOf(input)) <= 4)
      held.push_back(i);
  holdsPosition = !comparator || held.size() < inputs.size();
  if (auto merge = dyn_cast<MergeRunsOp>(op))
    ways = merge.getWays();
}

Size countKept(Size length, int64_t run, int64_t kept) {
  Size runs = divideFloor(length, run);
  return kept == run ? length : runs * kept + min(length - runs * run, kept);
}

ScatterSpace::ScatterSpace(Operation *op)
    : scatter(dyn_cast<ScatterOp>(unwrapPhase(op))),
      updates(scatter ? scatter.getUpdates()
                      : cast<CombineUpdatesOp>(op).getInputs()),
      combiner(&unwrapPhase(op)->getRegion(0)) {
  if (scatter) {
    Indexing indexing(scatter);
    rowDims = getOtherDims(rankOf(updates[0]), indexing.packedWindowDims);
    columnDims.clear();
    // Windows that slide along a dimension may overlap there in part.
    for (auto [packed, dim] : llvm::zip_equal(indexing.packedWindowDims,
                                              indexing.operandWindowDims)) {
      bool slides = llvm::is_contained(indexing.startDims, dim) &&
                    indexing.windowShape[dim] < shapeOf(indexing.operand)[dim];
      (slides ? rowDims : columnDims).push_back(packed);
    }
  }
  rowShape = pick(shapeOf(updates[0]), rowDims);
  columnShape = pick(shapeOf(updates[0]), columnDims);
  rows = product(rowShape);
  columns = product(columnShape);
  Operation *core = unwrapPhase(op);
  Box live = getOperandBox(core, core->getNumOperands() - updates.size());
  liveRows = live.pick(rowDims);
  liveColumns = live.pick(columnDims);
}

bool ScatterSpace::isAssociative() const {
  return overwrites() || getIdentity(*combiner);
}

bool ScatterSpace::overwrites() const {
  return llvm::equal(combiner->front().back().getOperands(),
                     combiner->getArguments().drop_front(updates.size()));
}

bool ScatterSpace::hasAtomic(int computeCapability) const {
  Type type = elementTypeOf(updates[0]);
  // On Vulkan, wider atomics would need a feature.
  return isa_and_present<AddOp, MinOp, MaxOp, AndOp, OrOp, XorOp>(
             getCombiner(*combiner)) &&
         type == elementTypeOf(combiner->getArgument(0)) &&
         (type.isInteger(32) || (type.isInteger(64) && computeCapability != 0));
}

int64_t ScatterSpace::getAtomicLanes() const {
  // Vectors are for loading indices. Neighbouring threads take columns.
  return columns == 1 && liveRows.isWhole() ? getDividingLanes(rows) : 1;
}

bool ScatterSpace::mayCollide() const {
  ScatterOp op = scatter;
  return !op.getUniqueIndices() &&
         rows * columns > product(Indexing(op).windowShape);
}

} // namespace weir::codegen::gpu
