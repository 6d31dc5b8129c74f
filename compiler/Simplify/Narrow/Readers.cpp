//===- Readers.cpp - The products and gathers that read a weight ----------===//

#include "compiler/Simplify/Narrow/Readers.h"

#include "compiler/Analysis/Contraction.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Weir/Dequantize.h"
#include "runtime/io/Quantize.h"

namespace weir::simplifier {
using namespace stablehlo;

bool isAnnotation(Operation *op) {
  return isa<spmd::ConstrainOp, FusionBarrierOp, TransferOp>(op);
}

bool areEquivalent(Value left, Value right, int depth) {
  auto first = dyn_cast<OpResult>(left), second = dyn_cast<OpResult>(right);
  if (left == right || !first || !second || depth == 0)
    return left == right;
  DenseSet<std::pair<Value, Value>> inRegions;
  auto check = [&](Value a, Value b) {
    return success(inRegions.contains({a, b}) ||
                   areEquivalent(a, b, depth - 1));
  };
  return first.getResultNumber() == second.getResultNumber() &&
         isComputation(first.getOwner()) &&
         OperationEquivalence::isEquivalentTo(
             first.getOwner(), second.getOwner(), check,
             [&](Value a, Value b) { inRegions.insert({a, b}); },
             OperationEquivalence::IgnoreLocations);
}

std::optional<int64_t> traceDim(OpOperand &use, int64_t dim) {
  Operation *op = use.getOwner();
  Value result = op->getResult(0);
  if (shapeOf(result)[dim] == 1)
    return std::nullopt;
  if (isView(op)) {
    Point point(rankOf(result));
    Point first = getOperandPoint(op, point);
    point[dim] = 1;
    Point second = getOperandPoint(op, point);
    dim = llvm::mismatch(first, second).first - first.begin();
  } else if (isa<GatherOp>(op)) {
    Indexing::Source source = Indexing(op).getSources()[dim];
    dim = source.isWindow ? source.dim : -1;
  } else {
    dim += rankOf(use.get()) - rankOf(result);
  }
  if (dim < 0 || dim >= rankOf(use.get()) || shapeOf(use.get())[dim] == 1)
    return std::nullopt;
  return dim;
}

Value moveAlike(OpBuilder &b, Operation *op, Value source) {
  Operation *copy = b.clone(*op);
  copy->setOperand(0, source);
  Value result = copy->getResult(0);
  result.setType(typeOf(result).clone(elementTypeOf(source)));
  return result;
}

void Readers::add(const Readers &more) {
  if (more.axis && (!axis || more.fill > fill))
    std::tie(axis, fill) = std::tie(more.axis, more.fill);
  isMultiplied |= more.isMultiplied;
  isGathered |= more.isGathered;
  other = other ? other : more.other;
}

ReaderAnalysis::ReaderAnalysis(Operation *root) {
  root->walk([&](Operation *op) {
    if (!isControlFlow(op) && !usesSize(op) &&
        !isa<DequantizeOp, BarrierOp>(op) &&
        llvm::all_of(op->getOperands(), [&](Value v) { return isConstant(v); }))
      constants.insert_range(op->getResults());
  });
}

/// The innermost of `dims` that fills a block, or else the longest.
static std::optional<int64_t> chooseAxis(Value value, ArrayRef<int64_t> dims) {
  if (dims.empty())
    return std::nullopt;
  return std::ranges::max(dims, {}, [&](int64_t dim) {
    return std::pair(std::min(shapeOf(value)[dim], io::kQuantizedBlock), dim);
  });
}

Readers ReaderAnalysis::get(Value value) {
  known.clear();
  return follow(value, 0);
}

Readers ReaderAnalysis::get(OpOperand &use) {
  known.clear();
  return follow(use, 0);
}

Readers ReaderAnalysis::follow(Value value, int depth) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Readers all;
  for (OpOperand &use : value.getUses())
    all.add(follow(use, depth + 1));
  return known[value] = all;
}

Readers ReaderAnalysis::follow(OpOperand &use, int depth) {
  constexpr int kMaxDepth = 32;
  Operation *op = use.getOwner();
  if (auto dot = dyn_cast<DotGeneralOp>(op); dot && !isConstant(dot)) {
    DotOperand operand(dot, use.getOperandNumber());
    return {.axis = chooseAxis(use.get(), operand.kDims),
            .isMultiplied = true,
            .fill = std::min(product(operand.getShape(operand.kDims)),
                             io::kQuantizedBlock)};
  }

  bool isInPlace =
      isView(op) || isAnnotation(op) ||
      (isa<ConvertOp>(op) && isWideFloat(op->getResult(0))) ||
      isa<DynamicSliceOp, GatherOp, ConcatenateOp, spmd::EnterOp>(op);
  if (depth > kMaxDepth ||
      !(isInPlace || isa<SelectOp, PadOp, MaskOp, spmd::CollectiveOp>(op)))
    return {.other = op};
  Readers readers = follow(op->getResult(0), depth);
  if (readers.axis)
    readers.axis = traceDim(use, *readers.axis);
  if (!isInPlace)
    readers.other = op;
  if (!isa<GatherOp>(op))
    return readers;
  // What a gather gives may be stored, and then read by anything.
  Indexing indexing(op);
  Shape rows =
      llvm::filter_to_vector(indexing.operandWindowDims, [&](int64_t dim) {
        return indexing.windowShape[dim] > 1;
      });
  return {.axis = readers.axis ? readers.axis : chooseAxis(use.get(), rows),
          .isGathered = true};
}

} // namespace weir::simplifier
