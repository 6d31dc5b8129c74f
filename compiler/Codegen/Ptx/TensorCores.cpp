//===- TensorCores.cpp - GEMM of f16 and bf16 on tensor cores -------------===//
// Each warp accumulates its tile in f32, in the layout of `mma.sync`. The sums
// leave through shared memory, so that the epilogue is written once, and stores
// whole rows.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Products/NarrowOperand.h"
#include "compiler/Codegen/Ptx/Nvvm.h"

#include <numeric>

namespace weir::codegen::ptx {
namespace {

using namespace codegen::gpu;

constexpr int64_t kElementBytes = 2;
/// One `ldmatrix` loads a square fragment of this size, as four 8x8 matrices.
constexpr int64_t kFragment = 16;
/// A chunk is a row of an 8x8 matrix. The banks hold eight chunks side by side.
constexpr int64_t kChunk = 8, kBankChunks = 8;
/// One `mma.sync` makes `kFragment` rows of this many columns. Each thread has
/// two neighbouring sums in each of two rows.
constexpr int64_t kMmaColumns = 8, kMmaSums = 4;

/// Calls an intrinsic that gives four values of `type`.
Values callForFour(GpuBuilder &b, const Twine &name, Type type,
                   ValueRange operands) {
  auto four = LLVM::LLVMStructType::getLiteral(b.getContext(),
                                               SmallVector<Type>(4, type));
  Value results = callNvvm(b, name, four, operands);
  return llvm::map_to_vector<2>(llvm::seq(4), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(b, results, i);
  });
}

/// Holds an operand in the order that it has in global memory, so that it can
/// be copied 16 bytes at a time.
class SwizzledTile : public SharedTile {
public:
  /// Stage 0 lies at `start` in `shared`. A stage holds both operands.
  SwizzledTile(Gemm &gemm, const Gemm::Operand &operand, const Index &thread,
               Buffer shared, int64_t start, bool hasAsyncCopies);

  Values startCopy(const Index &k, const Index &stage) override;
  void endCopy(const Index &stage, ValueRange registers) override;
  /// Four registers, each an 8x8 matrix of the fragment at `mn` and `k`. The
  /// next matrix along K is the second if `kFirst`, and else the third.
  Values loadFragment(const Index &stage, const Index &mn, int64_t k,
                      bool kFirst);

private:
  bool canCopyDirectly(int64_t length);
  Value copyVector(const Index &k, const Index &mn, const Index &target);
  Index getSharedOffset(const Index &stage, const Index &k, const Index &mn);

  Gemm &gemm;
  GpuBuilder &b;
  const Gemm::Operand &operand;
  Index thread;
  Buffer shared;
  int64_t start, tileK;
  /// A thread copies vectors of this many elements, which lie side by side in
  /// an input if `isDirect`, and otherwise come from the evaluator.
  int64_t lanes = 1;
  bool isDirect = false, isAsync = false;
  /// Where this thread's vectors start, along K and along M or N.
  SmallVector<std::pair<Index, Index>> vectors;
  std::optional<NarrowCopy> narrow;
};

SwizzledTile::SwizzledTile(Gemm &gemm, const Gemm::Operand &operand,
                           const Index &thread, Buffer shared, int64_t start,
                           bool hasAsyncCopies)
    : gemm(gemm), b(gemm.b), operand(operand), thread(thread), shared(shared),
      start(start), tileK(b.config.getTile()[2]) {
  if (NarrowCopy::fits(operand, tileK)) {
    narrow.emplace(gemm, operand, thread, /*leastMn=*/1);
    return;
  }
  int64_t elements = operand.tileSize * tileK, threads = b.config.getThreads();
  int64_t longest =
      std::gcd(getGrain(operand.isKMajor ? gemm.whole.kBox : operand.box),
               std::min(elements / threads, kChunk));
  lanes = longest;
  while (lanes > 1 && !canCopyDirectly(lanes))
    lanes /= 2;
  isDirect = lanes > 1;
  isAsync = isDirect && hasAsyncCopies;
  if (!isDirect)
    lanes = getDividingLanes(longest);
  for (int64_t first = 0; first < elements; first += threads * lanes) {
    auto [outer, inner] =
        (thread * lanes + first)
            .divide(operand.isKMajor ? tileK : operand.tileSize);
    vectors.push_back(operand.isKMajor ? std::pair(inner, outer)
                                       : std::pair(outer, inner));
  }
}

/// Whether every vector of `length` is contiguous and aligned in an input.
bool SwizzledTile::canCopyDirectly(int64_t length) {
  IndexPool &pool = b.getPool();
  auto anywhere = [&](int64_t size, bool hasLanes) {
    return hasLanes ? pool.getVariable(size / length) * length + b.lane(length)
                    : pool.getVariable(size);
  };
  Point point = operand.locate(pool.getVariable(gemm.whole.batches),
                               anywhere(gemm.sizeK, operand.isKMajor),
                               anywhere(operand.size, !operand.isKMajor));
  std::optional<Access> source = traceAccess(operand.value, point, pool);
  // A conversion on the way would have to be computed.
  if (!source || elementTypeOf(source->input) != elementTypeOf(operand.value))
    return false;
  // A vector must not reach from an image into its padding.
  for (auto [index, size] : llvm::zip(point, operand.extents))
    if (index.getLanes() > 1 &&
        (index.getMin() < 0 || index.getMax() >= size.getMin()))
      return false;
  auto [buffer, offset] = *gemm.evaluator.locate(source->input, source->point);
  return offset.getStride(b.lane(length)) == 1 &&
         b.getAlignment(buffer, offset - b.lane(length)) >=
             length * kElementBytes;
}

/// The swizzle: a row's chunks are permuted by its number, so that the same
/// chunk of eight rows, which `ldmatrix` reads at once, is in different banks.
Index SwizzledTile::getSharedOffset(const Index &stage, const Index &k,
                                    const Index &mn) {
  const Index &row = operand.isKMajor ? mn : k;
  auto [chunk, rest] = (operand.isKMajor ? k : mn).divide(kChunk);
  int64_t chunks = (operand.isKMajor ? tileK : operand.tileSize) / kChunk;
  int64_t period = std::min(chunks, kBankChunks);
  Index key = row / (kBankChunks / period) % period;
  Index permuted = b.toIndex(b.toExpr(chunk) ^ b.toExpr(key), chunks);
  return stage * ((gemm.lhs.tileSize + gemm.rhs.tileSize) * tileK) + start +
         (row * chunks + permuted) * kChunk + rest;
}

/// Gives the vector's bits, or null if `cp.async` takes them to `target`.
Value SwizzledTile::copyVector(const Index &k, const Index &mn,
                               const Index &target) {
  if (!isDirect) {
    Value elements = operand.isKMajor
                         ? gemm.getElement(operand, k + b.lane(lanes), mn)
                         : gemm.getElement(operand, k, mn + b.lane(lanes));
    return emitEncode(b, b.splat(elements, lanes),
                      elementTypeOf(operand.value));
  }
  auto limit = [&](const Index &index, int64_t size, bool hasLanes) {
    int64_t unit = hasLanes ? lanes : 1;
    return b.limit(index / unit, size / unit) * unit;
  };
  Index limitedK = limit(k, gemm.sizeK, operand.isKMajor);
  Point point =
      gemm.locate(operand, limitedK,
                  limit(operand.first + mn, operand.size, !operand.isKMajor));
  auto [buffer, offset] = *gemm.evaluator.locate(operand.value, point);
  Value inImage;
  for (auto [index, size] : llvm::zip(point, operand.extents))
    inImage = b.both(inImage, b.isLive(index, size));
  if (inImage)
    offset = b.toIndex(select({b, inImage}, b.toExpr(offset), 0), buffer.size);
  Value address = b.getAddress(buffer, offset);
  Size liveK = gemm.whole.kBox.getCount();
  // K may end inside a vector.
  bool isCut = operand.isKMajor && divideFloor(liveK, lanes) * lanes != liveK;
  Value inside = b.both(
      inImage, b.isLive(isCut && !isAsync ? k + b.lane(lanes) : k, liveK));
  int64_t bytes = lanes * kElementBytes;

  if (!isAsync) {
    auto type = VectorType::get({lanes}, shared.type);
    auto load = LLVM::LoadOp::create(b, type, address, bytes);
    load.setInvariant(buffer.isConstant);
    Expr bits(b, load);
    return (inside ? select({b, b.splat(inside, lanes)}, bits, 0) : bits)
        .value();
  }
  // `cp.async` sets the bytes that it does not read to zero.
  Expr all(b, arith::ConstantIntOp::create(b, b.getI32Type(), bytes));
  SmallVector<Value> operands = {b.getAddress(shared, target), address};
  if (isCut)
    all = atMost((Expr(b, b.getSize(liveK)) - b.toExpr(k)).resize(32), lanes) *
          kElementBytes;
  if (inside)
    operands.push_back(select({b, inside}, all, 0).value());
  return callNvvm(b,
                  Twine("cp.async.") + (bytes == kAccessBytes ? "cg" : "ca") +
                      ".shared.global." + Twine(bytes) + (inside ? ".s" : ""),
                  {}, operands);
}

Values SwizzledTile::startCopy(const Index &k, const Index &stage) {
  if (narrow)
    narrow->load(k);
  Values registers;
  for (auto &[ownK, mn] : vectors)
    if (Value bits = copyVector(k + ownK, mn, getSharedOffset(stage, ownK, mn)))
      registers.push_back(bits);
  return registers;
}

void SwizzledTile::endCopy(const Index &stage, ValueRange registers) {
  auto storeDecoded = [&](const Index &k, const Index &mn, Value vector) {
    Expr rounded =
        Expr(b, vector).to<arith::TruncFOp>(elementTypeOf(operand.value));
    b.store(shared, getSharedOffset(stage, k, mn) + b.lane(getLanes(vector)),
            rounded.bits().value());
  };
  if (narrow)
    narrow->decode(operand.isKMajor, kChunk, storeDecoded);
  for (auto [at, bits] : llvm::zip(vectors, registers))
    b.store(shared, getSharedOffset(stage, at.first, at.second) + b.lane(lanes),
            bits);
}

Values SwizzledTile::loadFragment(const Index &stage, const Index &mn,
                                  int64_t k, bool kFirst) {
  // Each thread of the warp gives the address of one row of one matrix.
  auto [matrix, row] = (thread % kWarpThreads).divide(kChunk);
  Index ownK = (kFirst ? matrix % 2 : matrix / 2) * kChunk + k;
  Index ownMn = (kFirst ? matrix / 2 : matrix % 2) * kChunk + mn;
  Index offset = operand.isKMajor ? getSharedOffset(stage, ownK, ownMn + row)
                                  : getSharedOffset(stage, ownK + row, ownMn);
  return callForFour(b,
                     Twine("ldmatrix.sync.aligned.m8n8.x4") +
                         (operand.isKMajor ? "" : ".trans") + ".b16",
                     b.getI32Type(), b.getAddress(shared, offset));
}

/// Adds a fragment of the left operand times half a fragment of the right one
/// to `sums`. Before Ampere an instruction takes only half of their K.
Values emitMma(Gemm &gemm, bool isAmpere, ValueRange lhs, ValueRange rhs,
               ValueRange sums) {
  GpuBuilder &b = gemm.b;
  bool isBfloat = elementTypeOf(gemm.lhs.value).isBF16();
  auto call = [&](StringRef shape, ValueRange left, ValueRange right,
                  ValueRange before) {
    SmallVector<Value> operands;
    for (Value pair : llvm::concat<Value>(left, right))
      operands.push_back(
          isBfloat ? pair
                   : LLVM::BitcastOp::create(
                         b, VectorType::get({2}, b.getF16Type()), pair));
    llvm::append_range(operands, before);
    return callForFour(
        b, "mma." + shape + ".row.col." + (isBfloat ? "bf16" : "f32.f32"),
        b.getF32Type(), operands);
  };
  if (isAmpere)
    return call("m16n8k16", lhs, rhs, sums);
  Values halfway = call("m16n8k8", lhs.take_front(2), rhs[0], sums);
  return call("m16n8k8", lhs.drop_front(2), rhs[1], halfway);
}

/// Passes the sums of the warp at `corner` to the epilogue, `kFragment` rows at
/// a time, through rows of `stride` in `staged`.
void storeSums(Gemm &gemm, const Index &thread, ArrayRef<Index> corner,
               const Buffer &staged, int64_t stride, ValueRange sums) {
  GpuBuilder &b = gemm.b;
  ArrayRef<int64_t> warpTile = b.config.getWarpTile();
  Index warp = thread / kWarpThreads, lane = thread % kWarpThreads;
  auto locate = [&](const Index &row, const Index &column) {
    return (warp * kFragment + row) * stride + column;
  };
  int64_t fragments = warpTile[0] / kFragment;
  int64_t pairs = std::ssize(sums) / fragments / 2;
  b.forEach(fragments, [&](const Index &fragment) {
    b.barrier();
    for (int64_t i : llvm::seq(fragments))
      b.when((b.toExpr(fragment) == i).value(), [&] {
        for (int64_t pair : llvm::seq(pairs))
          b.store(staged,
                  locate(lane / 4 + pair % 2 * 8,
                         lane % 4 * 2 + pair / 2 * kMmaColumns + b.lane(2)),
                  b.join(sums.slice(2 * (i * pairs + pair), 2)));
      });
    b.barrier();
    b.forEach(2 * pairs / kLanes, [&](const Index &vector) {
      auto [row, column] =
          ((vector * kWarpThreads + lane) * kLanes).divide(warpTile[1]);
      gemm.emitEpilogue(corner[0] + fragment * kFragment + row,
                        corner[1] + column,
                        b.load(staged, locate(row, column + b.lane(kLanes))));
    });
  });
}

} // namespace

void emitTensorCores(GpuBuilder &b, Evaluator &evaluator, bool isAmpere) {
  ArrayRef<int64_t> tile = b.config.getTile(), own = b.config.getWarpTile();
  Gemm gemm(b, evaluator, tile);
  Index thread = b.getThread();
  gemm.selectTile(b.getWorkgroup(gemm.countTiles()));
  b.exitUnless(gemm.isNeeded);
  auto [down, across] = (thread / kWarpThreads).divide(tile[1] / own[1]);
  Point corner = {down * own[0], across * own[1]};

  // The sums reuse the stages' memory, in rows padded against bank conflicts.
  int64_t sumStride = own[1] + kMmaColumns;
  int64_t warps = b.config.getThreads() / kWarpThreads;
  Buffer shared = b.allocateShared(
      b.getI16Type(),
      std::max(b.config.getStages() * (tile[0] + tile[1]) * tile[2],
               2 * warps * kFragment * sumStride));
  SwizzledTile lhs(gemm, gemm.lhs, thread, shared, 0, isAmpere);
  SwizzledTile rhs(gemm, gemm.rhs, thread, shared, tile[0] * tile[2], isAmpere);

  auto multiply = [&](const Index &stage, const Index &, ValueRange before) {
    Values sums = before;
    for (int64_t k = 0; k < tile[2]; k += kFragment) {
      Values columns, after;
      for (int64_t n = 0; n < own[1]; n += kFragment)
        columns.append(rhs.loadFragment(stage, corner[1] + n, k, true));
      for (int64_t m = 0; m < own[0]; m += kFragment) {
        Values rows = lhs.loadFragment(stage, corner[0] + m, k, false);
        for (size_t i = 0; i < columns.size(); i += 2)
          after.append(emitMma(gemm, isAmpere, rows,
                               ArrayRef(columns).slice(i, 2),
                               ArrayRef(sums).slice(after.size(), kMmaSums)));
      }
      sums = after;
    }
    return sums;
  };
  auto commit = [&] {
    if (isAmpere)
      callNvvm(b, "cp.async.commit.group", {}, {});
  };
  auto await = [&](int64_t groups) {
    if (isAmpere)
      callNvvm(b, "cp.async.wait.group", {},
               {arith::ConstantIntOp::create(b, b.getI32Type(), groups)});
  };
  Values sums(own[0] * own[1] / kWarpThreads, b.zero(b.getF32Type()));
  sums = gemm.emitMainLoop(lhs, rhs, sums, multiply, commit, await);
  storeSums(gemm, thread, corner,
            {shared.pointer, b.getF32Type(), shared.size / 2}, sumStride, sums);
}

} // namespace weir::codegen::ptx
