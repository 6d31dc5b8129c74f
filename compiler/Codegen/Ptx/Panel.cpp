//===- Panel.cpp - An operand's way to the tensor cores -------------------===//

#include "compiler/Codegen/Ptx/Panel.h"

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Ptx/Nvvm.h"

namespace weir::codegen::ptx {
namespace {

constexpr int64_t kElementBytes = 2;
/// The elements of a row of an 8x8 tile, and how many such rows the banks hold.
constexpr int64_t kChunk = 8, kBankChunks = 8;

} // namespace

Panel::Panel(gpu::GpuBuilder &b, Evaluator &evaluator,
             const gpu::Product &product, const gpu::Product::Side &side,
             Place where, Index thread, bool hasAsyncCopies)
    : b(b), evaluator(evaluator), p(product), side(side),
      place(std::move(where)), thread(std::move(thread)) {
  int64_t extent = side.runsAlongDepth ? p.wholeDepth : side.size;
  int64_t share = place.size * kPanelDepth / b.getThreadCount();
  int64_t longest = std::gcd(extent, std::min(share, kChunk));
  runLength = longest;
  while (runLength > 1 && !canCopyRuns(runLength))
    runLength /= 2;
  isDirect = runLength > 1;
  isAsync = isDirect && hasAsyncCopies;
  if (!isDirect)
    runLength = gpu::getDividingLanes(longest);
}

std::optional<Panel::Source>
Panel::locate(const Index &batch, const Index &wholeStep, const Index &free) {
  Point point = side.locate(batch, wholeStep, free);
  auto found = evaluator.locate(side.value, point);
  if (!found)
    return std::nullopt;
  return Source{found->first, found->second, point};
}

bool Panel::canCopyRuns(int64_t length) {
  IndexPool &pool = b.getPool();
  auto anywhere = [&](int64_t size, bool hasRuns) {
    return hasRuns ? pool.getVariable(size / length) * length + b.lane(length)
                   : pool.getVariable(size);
  };
  std::optional<Source> source =
      locate(pool.getVariable(p.batches / p.slices),
             anywhere(p.wholeDepth, side.runsAlongDepth),
             anywhere(side.size, !side.runsAlongDepth));
  if (!source)
    return false;
  // A conversion on the way would have to be computed.
  Value input = traceAccess(side.value, source->point, pool)->input;
  if (typeOf(input).getElementType() != typeOf(side.value).getElementType())
    return false;
  // A run must not reach from an image into its padding.
  for (auto [index, size] : llvm::zip_equal(source->point, shapeOf(side.value)))
    if (side.isPadded && index.getLanes() > 1 &&
        (index.getMin() < 0 || index.getMax() >= size))
      return false;
  return source->offset.getStride(b.lane(length)) == 1 &&
         b.getAlignment(source->buffer, source->offset - b.lane(length)) >=
             length * kElementBytes;
}

SmallVector<std::pair<Index, Index>> Panel::getOwnRuns() const {
  SmallVector<std::pair<Index, Index>> runs;
  for (int64_t first = 0; first < place.size * kPanelDepth;
       first += b.getThreadCount() * runLength) {
    auto [outer, inner] =
        (thread * runLength + first)
            .divide(side.runsAlongDepth ? kPanelDepth : place.size);
    runs.push_back(side.runsAlongDepth ? std::pair(inner, outer)
                                       : std::pair(outer, inner));
  }
  return runs;
}

/// The chunks of a row are permuted by its number, so that the same chunk of
/// eight rows, which `ldmatrix` reads at once, lies in different banks.
Index Panel::getSharedOffset(const Index &stage, const Index &step,
                             const Index &free) {
  const Index &row = side.runsAlongDepth ? free : step;
  auto [chunk, rest] = (side.runsAlongDepth ? step : free).divide(kChunk);
  int64_t chunks = (side.runsAlongDepth ? kPanelDepth : place.size) / kChunk;
  int64_t period = std::min(chunks, kBankChunks);
  Index key = row / (kBankChunks / period) % period;
  Index permuted = b.toIndex(b.toExpr(chunk) ^ b.toExpr(key), chunks);
  return stage * place.stageStride + place.start +
         (row * chunks + permuted) * kChunk + rest;
}

/// Gives the run's bits, unless it has been sent on its way to `target`.
Value Panel::copyRun(const Index &step, const Index &free,
                     const Index &target) {
  if (!isDirect) {
    Index lane = b.lane(runLength);
    Value elements =
        side.runsAlongDepth
            ? p.get(b, evaluator, side, place.batch, step + lane, free)
            : p.get(b, evaluator, side, place.batch, step, free + lane);
    return emitEncode(b, b.splat(elements, runLength),
                      typeOf(side.value).getElementType());
  }
  auto limit = [&](const Index &index, int64_t size, bool hasRuns) {
    int64_t unit = hasRuns ? runLength : 1;
    return b.limit(index / unit, size / unit) * unit;
  };
  Index wholeStep = place.batch % p.slices * p.depth + step;
  Source source = *locate(place.batch / p.slices,
                          limit(wholeStep, p.wholeDepth, side.runsAlongDepth),
                          limit(free, side.size, !side.runsAlongDepth));
  Value inImage;
  for (auto [index, size] : llvm::zip_equal(source.point, shapeOf(side.value)))
    inImage =
        b.both(inImage, side.isPadded ? b.isInside(index, size) : nullptr);
  if (inImage)
    source.offset = b.toIndex(select({b, inImage}, b.toExpr(source.offset), 0),
                              source.buffer.size);
  Value address = b.getAddress(source.buffer, source.offset);
  Value inside = b.both(inImage, b.isInside(wholeStep, p.wholeDepth));
  int64_t bytes = runLength * kElementBytes;

  if (!isAsync) {
    auto type = VectorType::get({runLength}, place.shared.type);
    auto load = LLVM::LoadOp::create(b, type, address, bytes);
    load.setInvariant(source.buffer.isConstant);
    Expr bits(b, load);
    return (inside ? select({b, b.splat(inside, runLength)}, bits, 0) : bits)
        .value();
  }
  // Of `bytes`, all those that are not read are set to zero.
  Expr all(b, arith::ConstantIntOp::create(b, b.getI32Type(), bytes));
  SmallVector<Value> operands = {b.getAddress(place.shared, target), address};
  if (inside)
    operands.push_back(select({b, inside}, all, 0).value());
  callNvvm(b,
           Twine("cp.async.") + (bytes == gpu::kAccessBytes ? "cg" : "ca") +
               ".shared.global." + Twine(bytes) + (inside ? ".s" : ""),
           {}, operands);
  return nullptr;
}

Values Panel::startCopy(const Index &number, const Index &stage) {
  Index firstStep =
      b.limit(number, llvm::divideCeilSigned(p.depth, kPanelDepth)) *
      kPanelDepth;
  Values pending;
  for (auto &[step, free] : getOwnRuns())
    if (Value bits = copyRun(firstStep + step, place.first + free,
                             getSharedOffset(stage, step, free)))
      pending.push_back(bits);
  return pending;
}

void Panel::finishCopy(const Index &stage, ValueRange pending) {
  for (auto [run, bits] : llvm::zip(getOwnRuns(), pending))
    b.store(place.shared,
            getSharedOffset(stage, run.first, run.second) + b.lane(runLength),
            bits);
}

Values Panel::loadFragment(const Index &stage, const Index &free, int64_t step,
                           bool depthFirst) {
  // Each lane gives the address of one row of one tile.
  auto [tile, row] = (thread % kWarpThreads).divide(kChunk);
  Index ownStep = (depthFirst ? tile % 2 : tile / 2) * kChunk + step;
  Index ownFree = (depthFirst ? tile / 2 : tile % 2) * kChunk + free;
  Index offset = side.runsAlongDepth
                     ? getSharedOffset(stage, ownStep, ownFree + row)
                     : getSharedOffset(stage, ownStep + row, ownFree);
  auto type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(4, b.getI32Type()));
  Value tiles = callNvvm(b,
                         Twine("ldmatrix.sync.aligned.m8n8.x4") +
                             (side.runsAlongDepth ? "" : ".trans") + ".b16",
                         type, b.getAddress(place.shared, offset));
  return unpack(b, tiles);
}

} // namespace weir::codegen::ptx
