//===- Simplify.cpp - Remove work that cannot change a result -------------===//
// Frameworks export long chains of views and repeat their constants. Shorter
// chains fuse better, and equal layers must look equal to be compiled once.
// Expects: core ops. Ensures: no equal or dead ops, and an op that is not
// control flow, a transfer or a barrier has only constants for empty tensors.

#include "compiler/Simplify/MergeEqualOps.h"
#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Patterns.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// `transpose(a @ b)` is `b' @ a'`, whose consumers can then fuse with it.
LogicalResult swapTransposedDot(TransposeOp op, PatternRewriter &rewriter) {
  auto dot = op.getOperand().getDefiningOp<DotGeneralOp>();
  if (!dot || !dot->hasOneUse())
    return failure();
  DotDimensionNumbersAttr dims = dot.getDotDimensionNumbers();
  int64_t batch = std::ssize(dims.getLhsBatchingDimensions());
  int64_t rows = typeOf(dot.getLhs()).getRank() - batch -
                 std::ssize(dims.getLhsContractingDimensions());
  auto swapped = llvm::to_vector(llvm::seq(op.getType().getRank()));
  std::rotate(swapped.begin() + batch, swapped.begin() + batch + rows,
              swapped.end());
  if (op.getPermutation() != ArrayRef(swapped))
    return failure();
  Value result = DotGeneralOp::create(
      rewriter, dot.getLoc(), op.getType(), dot.getRhs(), dot.getLhs(),
      DotDimensionNumbersAttr::get(
          op.getContext(), dims.getRhsBatchingDimensions(),
          dims.getLhsBatchingDimensions(), dims.getRhsContractingDimensions(),
          dims.getLhsContractingDimensions()));
  rewriter.replaceOp(op, result);
  return success();
}

/// Adds a scalar body, with two arguments for each of `inputs`, to `region`.
Block &startBody(ImplicitLocOpBuilder &b, Region &region, ValueRange inputs) {
  Block *body = b.createBlock(&region);
  for (Value input : inputs)
    for (int i = 0; i < 2; ++i)
      body->addArgument(typeOf(input).clone(ArrayRef<int64_t>()), b.getLoc());
  return *body;
}

/// A product of two vectors has no rows or columns to tile.
LogicalResult reduceForInnerProduct(DotGeneralOp op,
                                    PatternRewriter &rewriter) {
  DotDimensionNumbersAttr dims = op.getDotDimensionNumbers();
  ArrayRef<int64_t> shape = shapeOf(op.getLhs());
  int64_t batches = product(pick(shape, dims.getLhsBatchingDimensions()));
  Type type = op.getType().getElementType();
  if (countElements(op) != batches || batches == 0 || getElementBytes(type) < 4)
    return failure();

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto asMatrix = [&](Value side, ArrayRef<int64_t> batchDims,
                      ArrayRef<int64_t> summedDims) -> Value {
    auto order =
        llvm::to_vector(llvm::concat<const int64_t>(batchDims, summedDims));
    order.append(getOtherDims(typeOf(side).getRank(), order));
    side = ConvertOp::create(b, TransposeOp::create(b, side, order), type);
    return ReshapeOp::create(
        b, typeOf(side).clone({batches, countElements(side) / batches}), side);
  };
  Value lhs = asMatrix(op.getLhs(), dims.getLhsBatchingDimensions(),
                       dims.getLhsContractingDimensions());
  Value rhs = asMatrix(op.getRhs(), dims.getRhsBatchingDimensions(),
                       dims.getRhsContractingDimensions());
  Value products = MulOp::create(b, lhs, rhs);
  Value zero = createSplat(b, op.getLoc(), RankedTensorType::get({}, type),
                           b.getZeroAttr(type));
  auto sums = ReduceOp::create(b, products, zero, ArrayRef<int64_t>{1});
  Block &body = startBody(b, sums.getBody(), products);
  ReturnOp::create(
      b, Value(AddOp::create(b, body.getArgument(0), body.getArgument(1))));
  rewriter.replaceOpWithNewOp<ReshapeOp>(op, op.getType(), sums.getResult(0));
  return success();
}

/// The kernel for top-k takes time in proportion to `k` for each new leader.
LogicalResult sortForLargeTopK(chlo::TopKOp op, PatternRewriter &rewriter) {
  constexpr int64_t kLargestK = 128;
  if (op.getK() <= kLargestK)
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  RankedTensorType type = typeOf(op.getOperand());
  int64_t rank = type.getRank();
  SmallVector<Value> inputs = {
      op.getOperand(), IotaOp::create(b, type.clone(b.getI32Type()), rank - 1)};
  auto sort =
      SortOp::create(b, ValueRange(inputs).getTypes(), inputs, rank - 1, true);
  Block &body = startBody(b, sort.getComparator(), inputs);
  auto greater = CompareOp::create(b, body.getArgument(0), body.getArgument(1),
                                   ComparisonDirection::GT);
  if (isa<FloatType>(type.getElementType()))
    greater.setCompareType(ComparisonType::TOTALORDER);
  ReturnOp::create(b, greater.getResult());

  b.setInsertionPoint(op);
  SmallVector<int64_t> zeros(rank), ones(rank, 1);
  rewriter.replaceOp(op, llvm::map_to_vector(sort.getResults(), [&](Value all) {
                       return Value(SliceOp::create(
                           b, all, zeros, shapeOf(op.getValues()), ones));
                     }));
  return success();
}

LogicalResult foldEmptyProduct(Operation *op, PatternRewriter &rewriter) {
  if (!isa<DotGeneralOp, ConvolutionOp>(op) ||
      !llvm::is_contained(llvm::map_range(op->getOperands(), countElements),
                          0) ||
      countElements(op->getResult(0)) == 0)
    return failure();
  RankedTensorType type = typeOf(op->getResult(0));
  rewriter.replaceOp(op,
                     createSplat(rewriter, op->getLoc(), type,
                                 rewriter.getZeroAttr(type.getElementType())));
  return success();
}

/// An update of everything is the new value, and one of nothing is the old.
LogicalResult foldUpdate(Operation *op, PatternRewriter &rewriter) {
  OperandRange tied = getTiedOperands(op);
  if (tied.empty())
    return failure();
  Value update =
      isa<ScatterOp>(op) ? op->getOperands().back() : op->getOperand(1);
  if (countElements(update) == 0)
    rewriter.replaceOp(op, tied);
  else if (!isa<ScatterOp>(op) && update.getType() == tied.front().getType())
    rewriter.replaceOp(op, update);
  else
    return failure();
  return success();
}

LogicalResult foldEmptyOperands(Operation *op, PatternRewriter &rewriter) {
  if (isa<TransferOp, BarrierOp, FusionBarrierOp>(op))
    return failure();
  bool changed = false;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    bool carried =
        op->hasTrait<OpTrait::IsTerminator>() || isa<WhileOp, RepeatOp>(op);
    if (countElements(value) != 0 || value.getDefiningOp<ConstantOp>() ||
        (carried &&
         !(value.getDefiningOp() && isComputation(value.getDefiningOp()))))
      continue;
    Value empty = ConstantOp::create(
        rewriter, op->getLoc(),
        DenseElementsAttr::get(typeOf(value), ArrayRef<Attribute>()));
    rewriter.modifyOpInPlace(op, [&] { operand.set(empty); });
    changed = true;
  }
  return success(changed);
}

struct AnyOpPattern : RewritePattern {
  AnyOpPattern(MLIRContext *context, Rewrite rewrite)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context), rewrite(rewrite) {}
  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    return rewrite(op, rewriter);
  }
  Rewrite rewrite;
};

} // namespace

Value createSplat(OpBuilder &builder, Location loc, RankedTensorType type,
                  Attribute element) {
  return ConstantOp::create(builder, loc,
                            DenseElementsAttr::get(type, element));
}

void addForAnyOp(RewritePatternSet &patterns, ArrayRef<Rewrite> rewrites) {
  for (Rewrite rewrite : rewrites)
    patterns.add<AnyOpPattern>(patterns.getContext(), rewrite);
}

LogicalResult simplify(ModuleOp module) {
  MLIRContext *context = module.getContext();
  RewritePatternSet patterns(context);
  addForAnyOp(patterns, {foldEmptyOperands, foldEmptyProduct, foldUpdate});
  patterns.add(swapTransposedDot)
      .add(reduceForInnerProduct)
      .add(sortForLargeTopK);
  addViewPatterns(patterns);
  addElementwisePatterns(patterns);
  addConvolutionPatterns(patterns);
  // Each rewrite leaves a right program, so stopping early is no failure.
  (void)applyPatternsGreedily(
      module, std::move(patterns),
      GreedyRewriteConfig()
          .setUseTopDownTraversal()
          .enableConstantCSE(false)
          .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled));

  mergeEqualOps(module);
  return success();
}

} // namespace weir::simplifier
