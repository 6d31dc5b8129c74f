//===- LowerManual.cpp - Manual regions and collectives on varying sizes --===//
// These ops cut a dimension into equal parts, or join such parts. At capacity
// each part has padding of its own, so the elements are regrouped around them:
//   [2 * n]  =>  [2, n]  =>  the static op on 2 parts of n's capacity

#include "compiler/Import/Shapes/BoundShapes.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "compiler/Import/Stablehlo/ShardingText.h"

#include <set>

namespace weir::importer {
namespace {

Shape getJoinedShape(ArrayRef<Size> part, ArrayRef<int64_t> counts) {
  Shape shape = getCapacity(part);
  for (auto [size, count] : llvm::zip_equal(shape, counts))
    size *= count;
  return shape;
}

/// The extents, with `count` parts of `size` in place of `dim`.
Extents withParts(Extents extents, size_t dim, int64_t count, Size size) {
  extents[dim] = size;
  extents.insert(extents.begin() + dim, count);
  return extents;
}

/// The tensor that has `counts` parts side by side, and the extents of a part.
std::pair<Value, Extents> split(SizedBuilder &b, Sized x,
                                ArrayRef<int64_t> counts) {
  Extents part = x.extents;
  for (auto [dim, count, size] : llvm::enumerate(counts, part)) {
    if (count == 1)
      continue;
    size = divideFloor(size, count);
    x = b.conform(x, dim, size * count);
    x.tensor = b.reshape(x, withParts(x.extents, dim, count, size))
                   .tensor.reshape(x.tensor.shape());
    x.extents[dim] = x.tensor.shape()[dim];
  }
  return {b.mark(x), part};
}

/// The inverse of `split`.
Sized join(SizedBuilder &b, Value parts, ArrayRef<Size> part,
           ArrayRef<int64_t> counts) {
  Sized x{{b, parts}, getWhole(shapeOf(parts))};
  for (auto [dim, count, size] : llvm::enumerate(counts, part)) {
    Extents apart = withParts(x.extents, dim, count, size);
    x.extents[dim] = size * count;
    if (count > 1)
      x = b.reshape({x.tensor.reshape(getCapacity(apart)), apart}, x.extents);
  }
  return x;
}

/// Into how many parts the manual axes cut each dimension.
Shape countParts(const Annotation &annotation, int64_t rank) {
  Shape counts(rank, 1);
  if (!annotation.tiling || !annotation.manual)
    return counts;
  int64_t stride = product(annotation.tiling.getTiles());
  for (auto [count, tiles] : llvm::zip(counts, annotation.tiling.getTiles())) {
    stride /= tiles;
    std::set<int64_t> inFirstPart;
    for (auto [tile, part] : llvm::zip(annotation.tiling.getTileOf(),
                                       annotation.manual.getTileOf()))
      if (part == 0)
        inFirstPart.insert(tile / stride % tiles);
    count = tiles / std::ssize(inFirstPart);
  }
  return counts;
}

} // namespace

Results OpLowering::lowerManualComputation(
    function_ref<LogicalResult(ArrayRef<Extents>)> lowerBody) {
  FailureOr<ManualEdges> edges = readManualEdges(op);
  if (failed(edges))
    return std::nullopt;
  Values operands;
  SmallVector<Extents> parts;
  for (auto [operand, annotation] : llvm::zip(op->getOperands(), edges->in))
    std::tie(operands.emplace_back(), parts.emplace_back()) =
        split(b, get(operand), countParts(annotation, rankOf(operand)));
  if (b.hasFailed || failed(lowerBody(parts)))
    return std::nullopt;

  b.setLoc(op->getLoc());
  b.setInsertionPoint(op);
  Operation *lowered = copy(operands, {});
  SmallVector<Sized, 1> results;
  for (auto [result, old, part, annotation] :
       llvm::zip(lowered->getResults(), op->getResults(),
                 getOnlyBlock(lowered)->back().getOperands(), edges->out)) {
    if (!isa<RankedTensorType>(part.getType()) || rankOf(part) != rankOf(old))
      return refuseMisfit();
    Shape counts = countParts(annotation, rankOf(old));
    Extents extents = get(part).extents;
    result.setType(typeOf(old).clone(getJoinedShape(extents, counts)));
    results.push_back(join(b, result, extents, counts));
  }
  return results;
}

/// GSPMD's edges give their result's shape, and not the manual axes.
Results OpLowering::lowerShapeCall(bool enters, Value shape) {
  Operation *hint = op->getOperand(0).getDefiningOp();
  if (!hint || getCustomCallName(hint) != "Sharding" ||
      hint->getNumResults() != 1 || in(0).rank() != rankOf(op->getResult(0)))
    return refuseMisfit();
  std::optional<Extents> extents = getSizes(shape, in(0).rank());
  if (!extents)
    return std::nullopt;
  Extents whole = in(0).extents, part = *extents;
  if (!enters)
    std::swap(whole, part);
  Shape counts;
  for (auto [all, own] : llvm::zip_equal(whole, part)) {
    counts.push_back(
        max(divideFloor(all.getMax(), own.getMax()), 1).getConstant());
    b.requireEqual(all, own * counts.back());
  }
  if (b.hasFailed)
    return std::nullopt;
  if (!enters)
    return {{join(
        b, copy(in(0).tensor.get(), getJoinedShape(part, counts))->getResult(0),
        part, counts)}};
  // The call's operand must come straight from a hint.
  auto [parts, own] = split(b, in(0), counts);
  hint = b.clone(*hint);
  hint->setOperands(parts);
  hint->getResult(0).setType(parts.getType());
  return keep(hint->getResults(), own);
}

Results OpLowering::lowerCollective() {
  FailureOr<int64_t> members = readGroupSize(op);
  if (failed(members))
    return std::nullopt;
  auto getCounts = [&](Value tensor, std::array<StringRef, 2> names) {
    Shape counts(rankOf(tensor), 1);
    for (StringRef name : names)
      if (auto dim = dyn_cast_if_present<IntegerAttr>(getAnyAttr(op, name));
          dim && dim.getValue().ult(counts.size()))
        counts[dim.getValue().getZExtValue()] = *members;
    return counts;
  };
  Values operands;
  SmallVector<Extents> parts;
  for (Value operand : op->getOperands())
    std::tie(operands.emplace_back(), parts.emplace_back()) =
        split(b, get(operand),
              getCounts(operand, {"scatter_dimension", "split_dimension"}));
  SmallVector<Sized, 1> results;
  for (auto [result, operand, part] :
       llvm::zip(copy(operands, {})->getResults(), operands, parts)) {
    Shape counts = getCounts(operand, {"all_gather_dim", "concat_dimension"});
    result.setType(typeOf(result).clone(getJoinedShape(part, counts)));
    results.push_back(join(b, result, part, counts));
  }
  return results;
}

} // namespace weir::importer
