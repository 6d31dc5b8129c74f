//===- ReadQuantized.cpp - A weight from its words and scales -------------===//
// A shard of whole blocks is loaded as a tile of the words and of the scales.
// Any other shard is cut out of the blocks that cover it, which the device
// takes from the whole axis at load. So the blocks, and the file that holds
// them, never depend on the sharding:
//   blocks  |0       |32      |64      |
//   shards  |0           |48           |   device 1 keeps [32, 96)

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Simplify/Narrow/Dequantize.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;
using llvm::divideCeilSigned;
constexpr int64_t kBlock = io::kQuantizedBlock;

/// `tiling` with `axis` uncut, and each device's position along `axis` in it.
std::pair<spmd::TilingAttr, Shape> uncut(spmd::TilingAttr tiling,
                                         int64_t axis) {
  Shape tiles(tiling.getTiles()), tileOf, positions;
  int64_t count = std::exchange(tiles[axis], 1);
  int64_t inner = product(ArrayRef(tiles).drop_front(axis));
  for (int64_t tile : tiling.getTileOf()) {
    positions.push_back(tile / inner % count);
    tileOf.push_back(tile / inner / count * inner + tile % inner);
  }
  return {spmd::TilingAttr::get(tiling.getContext(), tiles, tileOf, {}),
          positions};
}

/// `length` elements of `x` along `axis`, from each device's own start.
Expr slicePerDevice(Expr x, int64_t axis, ArrayRef<int64_t> starts,
                    int64_t length) {
  ImplicitLocOpBuilder &b = x.builder();
  Shape none(x.rank()), high = none, sizes(x.shape());
  high[axis] = *llvm::max_element(starts) + length - sizes[axis];
  if (high[axis] > 0)
    x = x.make<PadOp>(x.get(), Expr::full(b, getScalarType(x.element()), 0),
                      none, high, none);
  Values indices(x.rank(), Expr::full(b, getScalarType(b.getI64Type()), 0));
  indices[axis] = spmd::createPerDevice(b, b.getI64Type(), starts);
  sizes[axis] = length;
  return x.make<DynamicSliceOp>(x.get(), indices, sizes);
}

} // namespace

Value readQuantized(ImplicitLocOpBuilder &b, WeightOp weight,
                    const Quantization &quantization) {
  auto [axis, bits, scale] = quantization.format;
  Shape shape(shapeOf(weight)), blocks(shape.size(), 1);
  blocks[axis] = kBlock;
  int64_t length = shape[axis], whole = quantization.type.getDimSize(axis);

  // Where each device's first block is, and its shard after that block's start.
  Shape firstBlocks, offsets;
  auto tiling = weight->getAttrOfType<spmd::TilingAttr>(spmd::kTilingAttr);
  if (int64_t count = tiling ? tiling.getTiles()[axis] : 1;
      count > 1 && (length % kBlock != 0 || whole % count != 0)) {
    Shape positions;
    std::tie(tiling, positions) = uncut(tiling, axis);
    for (int64_t position : positions) {
      firstBlocks.push_back(position * length / kBlock);
      offsets.push_back(position * length % kBlock);
    }
    shape[axis] = llvm::alignTo(*llvm::max_element(offsets) + length, kBlock);
  }

  auto load = [&](const io::WantedWeight &part, Type element, int64_t covered) {
    Shape local = shape;
    local[axis] = firstBlocks.empty() ? divideCeilSigned(length, covered)
                                      : part.type.shape[axis];
    auto op =
        WeightOp::create(b, RankedTensorType::get(local, element), part.key);
    quantization.attachTo(op);
    if (tiling) {
      op->setAttr(spmd::kTilingAttr, tiling);
      op->setAttr(spmd::kWholeTypeAttr,
                  TypeAttr::get(op.getType().clone(part.type.shape)));
    }
    if (firstBlocks.empty())
      return Expr(b, op);
    Shape starts = firstBlocks;
    for (int64_t &start : starts)
      start *= kBlock / covered;
    return slicePerDevice({b, op}, axis, starts, shape[axis] / covered);
  };
  Expr words =
      load(quantization.getWords(), b.getIntegerType(32, false), 32 / bits);
  Expr scales = load(
      quantization.getScales(),
      scale == io::ElementType::F16 ? b.getF16Type() : b.getBF16Type(), kBlock);
  Value result =
      DequantizeOp::create(b, weight.getType().clone(shape), words, scales,
                           Expr(1 << (bits - 1)).like(scales),
                           /*offsets=*/Value(), b.getIntegerType(bits, false),
                           axis, blocks, quantization.roundsActivations);
  if (shape[axis] == length)
    return result;
  result = slicePerDevice({b, result}, axis, offsets, length);
  result.getDefiningOp()->setAttr(kWithinBlocksAttr, b.getUnitAttr());
  return result;
}

} // namespace weir::simplifier
