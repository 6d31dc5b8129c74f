//===- NarrowOperand.cpp - Products that read packed codes ----------------===//

#include "compiler/Codegen/Gpu/Products/NarrowOperand.h"

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Products/Cells.h"

namespace weir::codegen::gpu {

NarrowBlock::NarrowBlock(Gemm &gemm, const Gemm::Operand &operand,
                         const Index &k, const Index &mn, Patch shape)
    : gemm(gemm), packing(*operand.packing), firstK(k) {
  GpuBuilder &b = gemm.b;
  DequantizeOp op = packing.op;
  auto load = [&](Value tensor, Patch unit, auto getPoint, Type type) {
    auto get = [&](Point point, int64_t) {
      point = getPoint(op, gemm.evaluator.trace(operand.value, point).point);
      return emitConvert(b, gemm.evaluator.get(tensor, point),
                         elementTypeOf(tensor), type);
    };
    return Grid{
        unit, shape.mn / unit.mn,
        readCells(gemm, operand, k, operand.first + mn, shape, unit, get)};
  };
  words = load(op.getWords(), packing.word, getWordPoint,
               elementTypeOf(op.getWords()));
  Patch block = {std::min(packing.block.k, shape.k),
                 std::min(packing.block.mn, shape.mn)};
  scales = load(op.getScales(), block, getBlockPoint, b.getF32Type());
  zeros = load(op.getZeros(), block, getBlockPoint, b.getF32Type());
  if (op.getOffsets())
    offsets = load(op.getOffsets(), block, getBlockPoint, b.getF32Type());
}

Expr NarrowBlock::decode(int64_t k, int64_t mn) {
  GpuBuilder &b = gemm.b;
  DequantizeOp op = packing.op;
  int64_t shift = getShift(k, mn);
  Expr word = words.at(k, mn), zero = zeros.at(k, mn), centred = 0;
  if (op.getCode().isFloat()) {
    centred = Expr(b, decodeCodes(b, op, word.value(), shift)) - zero;
  } else {
    // GPUs convert integers at a fraction of their speed. So the code becomes
    // the mantissa of a power of two, in which its lowest bit is worth 1.
    constexpr int kHalf = 16, kMantissaBits = 23;
    float power = std::ldexp(1.0F, kMantissaBits - shift % kHalf);
    Expr field = (shift < kHalf ? word : word >> kHalf) &
                 llvm::maxUIntN(op.getBits()) << shift % kHalf;
    Expr biased = (field | llvm::bit_cast<int32_t>(power)).asFloat();
    centred = packing.hasWholeZeros ? biased - (zero + power)
                                    : (biased - power) - zero;
  }
  Expr element = centred * scales.at(k, mn);
  if (op.getOffsets())
    element = element + offsets.at(k, mn);
  Value isLive = b.isLive(firstK + k, gemm.whole.kBox.getCount());
  return isLive ? select({b, isLive}, element, 0) : element;
}

MatrixUnit::Code NarrowBlock::getCode(int64_t k, int64_t mn) {
  Value isLive = gemm.b.isLive(firstK + k, gemm.whole.kBox.getCount());
  auto mask = [&](const Expr &x) {
    return (isLive ? select({gemm.b, isLive}, x, 0) : x).value();
  };
  // Only a float can be a NaN, which no scale would make zero.
  Expr word = words.at(k, mn);
  return {packing.op.getCode().isFloat() ? mask(word) : word.value(),
          getShift(k, mn), mask(scales.at(k, mn))};
}

Value toFactor(Gemm &gemm, const Gemm::Operand &operand, Value decoded) {
  Type from = elementTypeOf(DequantizeOp(operand.packing->op));
  Type to = elementTypeOf(operand.value);
  return from == to ? decoded : emitConvert(gemm.b, decoded, from, to);
}

bool NarrowCopy::fits(const Gemm::Operand &operand, int64_t tileK) {
  return operand.packing && operand.packing->word.k <= tileK &&
         operand.packing->word.mn <= operand.tileSize;
}

NarrowCopy::NarrowCopy(Gemm &gemm, const Gemm::Operand &operand,
                       const Index &thread, int64_t tileK, Patch least)
    : gemm(gemm), operand(operand), shape(operand.packing->word) {
  GpuBuilder &b = gemm.b;
  Patch tile = {tileK, operand.tileSize};
  int64_t threads = b.config.getThreads(), elements = tile.k * tile.mn;
  shape = {std::max(shape.k, least.k), std::max(shape.mn, least.mn)};
  // Up to a vector of words, as long as that leaves work for all threads.
  auto major = operand.isKMajor ? &Patch::k : &Patch::mn;
  int64_t longest =
      std::min(tile.*major, operand.packing->word.*major * kLanes);
  while (shape.*major < longest && shape.k * shape.mn * threads < elements)
    shape.*major *= 2;

  int64_t count = elements / (shape.k * shape.mn);
  isActive = b.isInside(thread, count);
  for (int64_t first = 0; first < count; first += threads) {
    auto [outer, inner] =
        ((thread + first) % count).divide(tile.*major / shape.*major);
    corners.emplace_back((operand.isKMajor ? inner : outer) * shape.k,
                         (operand.isKMajor ? outer : inner) * shape.mn);
  }
}

void NarrowCopy::load(const Index &k) {
  blocks.clear();
  for (auto &[ownK, mn] : corners)
    blocks.emplace_back(gemm, operand, k + ownK, mn, shape);
}

void NarrowCopy::decode(bool isAlongK, int64_t lanes,
                        function_ref<void(Index, Index, Value)> store) {
  forEachVector(isAlongK, lanes,
                [&](const Index &k, const Index &mn, NarrowBlock &block,
                    ArrayRef<Patch> places) {
                  Values elements;
                  for (Patch place : places)
                    elements.push_back(block.decode(place.k, place.mn).value());
                  store(k, mn, gemm.b.join(elements));
                });
}

void NarrowCopy::forEachVector(
    bool isAlongK, int64_t lanes,
    function_ref<void(Index, Index, NarrowBlock &, ArrayRef<Patch>)> visit) {
  lanes = std::min(lanes, isAlongK ? shape.k : shape.mn);
  Patch step = isAlongK ? Patch{lanes, 1} : Patch{1, lanes};
  gemm.b.when(isActive, [&] {
    for (auto [block, corner] : llvm::zip_equal(blocks, corners))
      for (int64_t k = 0; k < shape.k; k += step.k)
        for (int64_t mn = 0; mn < shape.mn; mn += step.mn) {
          SmallVector<Patch> places;
          for (int64_t lane : llvm::seq(lanes))
            places.push_back({k + lane % step.k, mn + lane % step.mn});
          visit(corner.first + k, corner.second + mn, block, places);
        }
  });
}

} // namespace weir::codegen::gpu
