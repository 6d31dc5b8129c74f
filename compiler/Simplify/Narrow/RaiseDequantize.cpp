//===- RaiseDequantize.cpp - Keep narrow weights narrow -------------------===//
// Left as arithmetic, a quantized weight would be expanded at load or in every
// call. Here it becomes a `weir.dequantize`, which its readers decode in place:
//   convert(codes) * broadcast(scales)  =>  dequantize(pack(codes), scales)
// `pack` stands for ordinary ops, which `hoist-to-globals` moves to load time.
// Expects: simplified core ops, on one device's shards. Ensures: the same, and
// no weight that `quantize` chose is read wide.

#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Simplify/Narrow/Affine.h"
#include "compiler/Simplify/Narrow/Dequantize.h"
#include "compiler/Simplify/Narrow/Passes.h"
#include "compiler/Simplify/Narrow/Readers.h"
#include "compiler/Simplify/Passes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;
using llvm::divideCeilSigned;

/// One way to store a value narrow.
struct Plan {
  Value value;
  Affine affine;
  int64_t axis = 0;
  int64_t bytes = 0;
};

/// Where in its word each code of `codes` starts, if words lie along `dim`.
Expr getShifts(Expr codes, int64_t dim, int64_t bits) {
  Expr numbers =
      Expr::iota(codes.builder(), codes.type().clone(Shape{32 / bits}), 0);
  return (numbers * bits).broadcast(codes.shape(), dim);
}

/// Packs `codes`, which are ui32, in one reduction. With the codes of a word in
/// its first dimension, each thread or lane makes a word of its own.
Expr pack(Expr codes, int64_t axis, int64_t bits) {
  ImplicitLocOpBuilder &b = codes.builder();
  Shape shape(codes.shape()), none(codes.rank()), high = none;
  int64_t count = 32 / bits;
  high[axis] = llvm::alignTo(shape[axis], count) - shape[axis];
  if (high[axis] != 0)
    codes = codes.make<PadOp>(codes.get(),
                              Expr::full(b, getScalarType(codes.element()), 0),
                              none, high, none);
  shape[axis] = divideCeilSigned(shape[axis], count);
  shape.insert(shape.begin() + axis + 1, count);
  Shape order = joinDims(axis + 1, getOtherDims(std::ssize(shape), axis + 1));
  codes = codes.make<TransposeOp>(codes.reshape(shape).get(), order);
  return (codes << getShifts(codes, 0, bits)).reduce(0, 0, operator|);
}

/// Where shards do not line up, as when the devices do not divide a weight's
/// words, its unpacked codes are gathered. They now travel packed, and their
/// range can be seen on arrival.
bool gatherPacked(spmd::CollectiveOp op, const ReaderAnalysis &readers) {
  Value source = op.getSource();
  if (op.getKind() != spmd::CollectiveKind::AllGather ||
      !readers.isConstant(source) || !elementTypeOf(source).isInteger())
    return false;
  Range range = Range::of(source);
  int64_t bits = Affine{source, range}.getBits(), size = countElements(source);
  if (size == 0 || bits > 8 || !Range{-256, 256}.contains(range) ||
      std::cmp_greater_equal(bits,
                             elementTypeOf(source).getIntOrFloatBitWidth()))
    return false;

  ImplicitLocOpBuilder b(op.getLoc(), op);
  Type word = b.getIntegerType(32, false), integer = b.getI32Type();
  int64_t mask = (1 << bits) - 1, count = 32 / bits;
  Expr codes = Expr(b, source).reshape(size).convert(integer) - range.min;
  Expr words = pack((codes & mask).convert(word), 0, bits);
  int64_t devices = op.getGroupSize(), length = words.shape()[0];
  Operation *gather = b.clone(*op);
  gather->setOperand(0, words);
  gather->getResult(0).setType(words.type().clone({devices, length}));
  words =
      Expr(b, gather->getResult(0)).broadcast({devices, length, count}, {0, 1});
  codes = ((words >> getShifts(words, 2, bits)) & mask)
              .reshape({devices, length * count})
              .slice(1, 0, size)
              .reshape(shapeOf(op));
  op.replaceAllUsesWith(
      (codes.convert(integer) + range.min).convert(elementTypeOf(op)).get());
  op.erase();
  return true;
}

class Raiser {
public:
  explicit Raiser(ModuleOp module)
      : b(module.getLoc(), module.getContext()), readers(module), matcher(b) {}

  /// The best way to store what the arithmetic op `op` gives, if that is
  /// narrow.
  std::optional<Plan> choosePlan(Operation *op) {
    Value value = op->getResult(0);
    if (!readers.isConstant(value) || !isWideFloat(value))
      return std::nullopt;
    b.setLoc(op->getLoc());
    // Groups, or the nibbles of a byte, are dimensions until a reshape merges
    // them into K.
    std::optional<Plan> best = makePlan(value);
    while (best && value.hasOneUse() &&
           isa<ReshapeOp, TransposeOp>(*value.user_begin())) {
      value = value.user_begin()->getResult(0);
      if (std::optional<Plan> next = makePlan(value);
          next && std::pair(next->bytes, rankOf(value)) <
                      std::pair(best->bytes, rankOf(best->value)))
        best = next;
    }
    return best && best->bytes < countElements(value) * 3 ? best : std::nullopt;
  }

  void raise(const Plan &plan) {
    b.setInsertionPointAfterValue(plan.value);
    replace(plan.value, create(plan));
  }

  /// Writes the arithmetic again, in the plan's shape.
  void respell(const Plan &plan) {
    b.setInsertionPointAfterValue(plan.value);
    auto widen = [&](Value x) { return Expr(b, x).convert(b.getF32Type()); };
    const Affine &affine = plan.affine;
    Expr codes(b, lookThrough<ReshapeOp>(affine.codes));
    Expr x = widen(codes.reshape(shapeOf(plan.value))) - affine.bias;
    x = affine.zero ? x - widen(affine.zero) : x;
    x = affine.scale ? x * widen(affine.scale) : x;
    x = affine.offset ? x + widen(affine.offset) : x;
    replace(plan.value, x.convert(elementTypeOf(plan.value)));
  }

  /// Whether ops were made, which may be left over from a failed match.
  bool hasMadeOps() const { return b.getInsertionBlock() != nullptr; }

private:
  /// Work on the weight that is done at load keeps the old ops.
  void replace(Value old, Value narrow) {
    old.replaceUsesWithIf(narrow, [&](OpOperand &use) {
      return readers.get(use).axis.has_value();
    });
  }

  Shape getCommonBlocks(Affine affine) {
    Shape blocks(rankOf(affine.codes));
    for (Value *part : affine.getParts())
      if (*part)
        intersectBlocks(blocks, matcher.blocks.get(*part));
    return blocks;
  }

  std::optional<Plan> makePlan(Value value) {
    std::optional<int64_t> axis = readers.get(value).axis;
    std::optional<Affine> affine = axis ? matcher.match(value) : std::nullopt;
    if (!affine)
      return std::nullopt;
    int64_t length = shapeOf(value)[*axis];
    int64_t words = countElements(value) / length *
                    divideCeilSigned(length * affine->getBits(), 32);
    int64_t scales =
        product(countBlocks(shapeOf(value), getCommonBlocks(*affine)));
    return Plan{value, *affine, *axis, 4 * (words + scales)};
  }

  /// Where `part` is a lookup of groups, makes it look up only the indices that
  /// `strides` keep, and takes that dimension out of the slice.
  Value thinIndices(Value part, Shape &limits, Shape &strides) {
    auto gather = part.getDefiningOp<GatherOp>();
    if (!gather)
      return part;
    Indexing indexing(gather);
    Expr indices(b, indexing.indices);
    int64_t count = countElements(indices);
    for (auto [dim, along] : llvm::enumerate(indexing.getSources())) {
      if (along.isWindow || limits[dim] != count || strides[dim] == 1)
        continue;
      Shape steps, shape(shapeOf(part));
      for (int64_t size : indices.shape())
        steps.push_back(size == count ? strides[dim] : 1);
      shape[dim] = limits[dim] = divideCeilSigned(count, strides[dim]);
      strides[dim] = 1;
      Value kept = SliceOp::create(b, indices, Shape(indices.rank()),
                                   indices.shape(), steps);
      Operation *copy = b.clone(*gather);
      copy->setOperand(1, kept);
      copy->getResult(0).setType(typeOf(part).clone(shape));
      return copy->getResult(0);
    }
    return part;
  }

  /// The first element of each of `blocks`, and only one where all are equal.
  Expr sample(Value part, ArrayRef<int64_t> blocks) {
    Shape limits(shapeOf(part)), strides(blocks);
    for (auto [dim, own] : llvm::enumerate(matcher.blocks.get(part)))
      if (own == 0)
        limits[dim] = strides[dim] = 1;
    part = thinIndices(part, limits, strides);
    Value sampled =
        SliceOp::create(b, part, Shape(blocks.size()), limits, strides);
    auto [source, offset] = traceViews(sampled);
    if (offset == 0 && countElements(source) == countElements(sampled))
      return Expr(b, source).reshape(shapeOf(sampled));
    return {b, sampled};
  }

  /// `zeros + bias`, in a byte if possible.
  Expr addBias(Expr zeros, double bias) {
    bool isInteger = zeros.element().isInteger();
    if (bias == 0 && (!isInteger || getElementBytes(zeros.element()) == 1))
      return zeros;
    Range range = Range::of(zeros);
    for (Type byte : {b.getIntegerType(8, false), b.getI8Type()})
      if (isInteger && bias == std::trunc(bias) &&
          Range::ofType(byte).contains({range.min + bias, range.max + bias}))
        return (zeros.convert(b.getI64Type()) + bias).convert(byte);
    return zeros.convert(b.getF32Type()) + bias;
  }

  Value create(Plan plan) {
    Affine &affine = plan.affine;
    Type element = elementTypeOf(plan.value);
    // Readers that transpose the codes share their words with those that don't.
    if (auto transpose = affine.codes.getDefiningOp<TransposeOp>()) {
      ArrayRef<int64_t> order = transpose.getPermutation();
      affine.codes = transpose.getOperand();
      for (Value *part : affine.getParts())
        if (*part)
          *part = TransposeOp::create(b, *part, invertPermutationVector(order));
      plan.axis = order[plan.axis];
      return TransposeOp::create(b, create(plan), order);
    }

    Expr codes(b, affine.codes);
    Shape shape(codes.shape()), blocks = getCommonBlocks(affine);
    Shape counts = countBlocks(shape, blocks);
    int64_t bits = affine.getBits();
    Type code = codes.element(), word = b.getIntegerType(32, false);
    if (code.isFloat()) {
      codes = codes.bits();
    } else {
      // Signed codes get the usual bias if they can.
      double count = std::exp2(bits), bias = -affine.range.min;
      for (double usual : {count / 2, 0.0})
        if (Range{-usual, count - usual - 1}.contains(affine.range))
          bias = usual;
      bool isLong = !Range::ofType(b.getI16Type()).contains(affine.range);
      if (bias != 0)
        codes = codes.convert(b.getIntegerType(isLong ? 64 : 32)) + bias;
      affine.bias += bias;
      code = b.getIntegerType(bits, false);
    }

    auto spread = [&](Expr part) {
      return part.broadcast(counts, getOtherDims(part.rank(), {})).get();
    };
    auto fill = [&](double number) {
      return Expr::full(b, RankedTensorType::get(counts, b.getF32Type()),
                        number)
          .get();
    };
    Value scales =
        affine.scale ? spread(sample(affine.scale, blocks)) : fill(1);
    Value zeros =
        affine.zero ? spread(addBias(sample(affine.zero, blocks), affine.bias))
                    : fill(affine.bias);
    Value offsets =
        affine.offset ? spread(sample(affine.offset, blocks)) : nullptr;
    for (auto [block, size] : llvm::zip_equal(blocks, shape))
      block = block == 0 ? size : block;
    return DequantizeOp::create(b, RankedTensorType::get(shape, element),
                                pack(codes.convert(word), plan.axis, bits),
                                scales, zeros, offsets, code, plan.axis, blocks,
                                /*rounds_activations=*/false);
  }

  ImplicitLocOpBuilder b;
  ReaderAnalysis readers;
  AffineMatcher matcher;
};

/// Backwards, so that a dequantize takes in all the arithmetic that it can.
SmallVector<Operation *> listArithmetic(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa<ConvertOp, AddOp, SubtractOp, MulOp, DivOp, ConcatenateOp>(op))
      ops.push_back(op);
  });
  std::ranges::reverse(ops);
  return ops;
}

} // namespace

// A dimension of groups can only be sharded between groups. So where a program
// reshapes its codes into groups and back, it now repeats its scales instead.
LogicalResult mergeGroups(ModuleOp module) {
  if (spmd::getMeshSize(module) == 1)
    return success();
  Raiser raiser(module);
  for (Operation *op : listArithmetic(module))
    if (std::optional<Plan> plan = raiser.choosePlan(op);
        plan && (plan->value != op->getResult(0) ||
                 op->getOperand(0).getDefiningOp<ReshapeOp>()))
      raiser.respell(*plan);
  return raiser.hasMadeOps() ? removeDeadValues(module) : success();
}

LogicalResult raiseDequantize(ModuleOp module) {
  bool hasChanged = false;
  if (spmd::getMeshSize(module) > 1) {
    ReaderAnalysis readers(module);
    module.walk([&](spmd::CollectiveOp op) {
      hasChanged |= gatherPacked(op, readers);
    });
  }
  module.walk([&](WeightOp weight) {
    // The words and the scales come before the weight, and are not visited.
    if (std::optional<Quantization> quantization = Quantization::of(weight)) {
      ImplicitLocOpBuilder b(weight.getLoc(), weight);
      weight.replaceAllUsesWith(readQuantized(b, weight, *quantization));
      weight.erase();
      hasChanged = true;
    }
  });
  Raiser raiser(module);
  for (Operation *op : listArithmetic(module))
    if (std::optional<Plan> plan = raiser.choosePlan(op))
      raiser.raise(*plan);
  if (!hasChanged && !raiser.hasMadeOps())
    return success();

  Rewrites rewrites;
  addDequantizeRewrites(rewrites);
  (void)applyPatternsGreedily(
      module, rewrites.getPatterns(module.getContext()),
      GreedyRewriteConfig()
          .setUseTopDownTraversal()
          .enableConstantCSE(false)
          .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled));
  return simplify(module);
}

} // namespace weir::simplifier
