//===- MatrixTile.cpp - An operand's tiles, on their way to a matrix unit -===//

#include "compiler/Codegen/Gpu/Products/MatrixTile.h"

#include "compiler/Codegen/Common/Elementwise.h"

#include <numeric>

namespace weir::codegen::gpu {

constexpr int64_t kWordBytes = 4, kWordBits = 32;

Values MatrixUnit::pack(ValueRange elements) {
  Exprs words;
  int64_t count = 0;
  for (Value vector : elements) {
    Value stored = perWord == 1 ? vector : emitEncode(b, vector, factor);
    for (Value element : splitLanes(b, stored)) {
      Expr bits = Expr(b, element).bits().resize(kWordBits);
      if (int64_t place = count++ % perWord)
        words.back() = words.back() | bits << kWordBits / perWord * place;
      else
        words.push_back(bits);
    }
  }
  return unwrap(words);
}

Values MatrixUnit::widen(Value word, Type type) {
  return pack(llvm::map_to_vector(llvm::seq(kWordBytes), [&](int64_t i) {
    Value byte = (Expr(b, word) >> 8 * i).resize(8).value();
    return emitConvert(b, emitDecode(b, byte, type), type, b.getF32Type());
  }));
}

MatrixTile::MatrixTile(Gemm &gemm, const Gemm::Operand &operand,
                       MatrixUnit &unit, int64_t tileK, Buffer shared,
                       int64_t start)
    : layout{operand.tileSize, tileK, operand.isKMajor}, gemm(gemm), b(gemm.b),
      operand(operand), unit(unit), shared(shared), start(start) {
  Index thread = b.getThread();
  if (NarrowCopy::fits(operand, tileK)) {
    narrow.emplace(gemm, operand, thread, tileK,
                   operand.isKMajor ? Patch{unit.perWord, 1}
                                    : Patch{1, unit.perWord});
    return;
  }
  int64_t elements = operand.tileSize * tileK, threads = b.config.getThreads();
  int64_t longest = std::gcd(
      getGrain(operand.isKMajor ? gemm.whole.kBox : operand.box),
      std::min({elements / threads, layout.getColumns(), kAccessBytes}));
  for (lanes = longest; lanes >= unit.perWord; lanes /= 2)
    if (source = findSource(lanes); source)
      break;
  isWidened = source && getElementBytes(source) * unit.perWord < kWordBytes;
  if (!source) {
    pieceLanes = getDividingLanes(longest);
    lanes = std::max(pieceLanes, unit.perWord);
  }
  for (int64_t first = 0; first < elements; first += threads * lanes) {
    auto [row, column] = (thread * lanes + first).divide(layout.getColumns());
    vectors.push_back(operand.isKMajor ? std::pair(column, row)
                                       : std::pair(row, column));
  }
}

/// Whether the bits of `stored` elements, which a product reads as `type`, are
/// the unit's factors already, or are bytes that the unit can widen.
static bool isCopyable(Type stored, Type type, const MatrixUnit &unit) {
  if (stored.isFloat() && getElementBytes(stored) > 1)
    return (stored == type || type.isF32()) &&
           (stored == unit.factor || (stored.isF32() && unit.factor.isTF32()));
  // Zero bits must be a zero, and a conversion to `type` must lose nothing.
  if (stored.getIntOrFloatBitWidth() != 8 || isa<Float8E8M0FNUType>(stored))
    return false;
  if (unit.factor.isInteger())
    return stored.isInteger() && type.getIntOrFloatBitWidth() >= 8;
  return unit.perWord == 2 && (stored == type || getElementBytes(type) > 1);
}

/// The type of the input in which every vector of `length` is contiguous and
/// aligned, if there is one, and one access takes such a vector.
Type MatrixTile::findSource(int64_t length) {
  IndexPool &pool = b.getPool();
  auto anywhere = [&](int64_t size, bool hasLanes) {
    return hasLanes ? pool.getVariable(size / length) * length + b.lane(length)
                    : pool.getVariable(size);
  };
  Point point = operand.locate(pool.getVariable(gemm.whole.batches),
                               anywhere(gemm.sizeK, operand.isKMajor),
                               anywhere(operand.size, !operand.isKMajor));
  std::optional<Access> access = traceAccess(operand.value, point, pool);
  if (!access)
    return {};
  Type stored = elementTypeOf(access->input);
  if (!isCopyable(stored, elementTypeOf(operand.value), unit))
    return {};
  // A vector must not reach from an image into its padding.
  for (auto [index, size] : llvm::zip(point, operand.extents))
    if (index.getLanes() > 1 &&
        (index.getMin() < 0 || index.getMax() >= size.getMin()))
      return {};
  auto [buffer, offset] = *gemm.evaluator.locate(access->input, access->point);
  int64_t bytes = length * getElementBytes(stored);
  return bytes >= kWordBytes && offset.getStride(b.lane(length)) == 1 &&
                 b.getAlignment(buffer, offset - b.lane(length)) >= bytes
             ? stored
             : Type();
}

/// Word `word` of the vector at `k` and `mn`.
Index MatrixTile::locate(const Index &stage, const Index &k, const Index &mn,
                         int64_t word) {
  return getStart(stage) +
         unit.locate(layout, operand.isKMajor ? mn : k,
                     (operand.isKMajor ? k : mn) / unit.perWord + word);
}

void MatrixTile::store(const Index &stage, const Index &k, const Index &mn,
                       ValueRange words) {
  int64_t count = std::min(std::ssize(words), kLanes);
  for (int64_t i = 0; i < std::ssize(words); i += count)
    b.store(shared, locate(stage, k, mn, i) + b.lane(count),
            b.join(words.slice(i, count)));
}

/// `elements` of `operand`, in the compute type of the unit's factors.
static Value toFactors(MatrixUnit &unit, Value elements, Value operand) {
  Type type = elementTypeOf(operand), narrow = getUnwidenedType(operand);
  if (type.isInteger())
    return emitConvert(unit.b, elements, type, unit.factor);
  // With excess precision, a tiny float could overflow f16.
  return narrow.isFloat() && getElementBytes(narrow) == 1
             ? emitConvert(unit.b, elements, type, narrow)
             : elements;
}

Values MatrixTile::evaluateVector(const Index &k, const Index &mn) {
  Values pieces;
  for (int64_t first = 0; first < lanes; first += pieceLanes) {
    Index along = b.lane(pieceLanes) + first;
    Value piece = operand.isKMajor ? gemm.getElement(operand, k + along, mn)
                                   : gemm.getElement(operand, k, mn + along);
    pieces.push_back(
        toFactors(unit, b.splat(piece, pieceLanes), operand.value));
  }
  return unit.pack(pieces);
}

Values MatrixTile::decodeVector(NarrowBlock &block, ArrayRef<Patch> places) {
  bool mayPair =
      unit.perWord == 2 && getElementBytes(getUnwidenedType(operand.value)) > 1;
  auto getCode = [&](Patch place) { return block.getCode(place.k, place.mn); };
  Values words;
  for (size_t i = 0; i < places.size(); i += unit.perWord) {
    Value word = mayPair
                     ? unit.dequantize(operand.packing->op, getCode(places[i]),
                                       getCode(places[i + 1]))
                     : nullptr;
    if (!word) {
      Values elements;
      for (Patch place : places.slice(i, unit.perWord))
        elements.push_back(toFactors(
            unit, block.decode(place.k, place.mn).value(), operand.value));
      word = unit.pack(elements).front();
    }
    words.push_back(word);
  }
  return words;
}

/// Gives the vector's words, or none if they are on their way to `target`.
Values MatrixTile::loadVector(const Index &k, const Index &mn,
                              const Index &target) {
  auto limit = [&](const Index &index, int64_t size, bool hasLanes) {
    int64_t length = hasLanes ? lanes : 1;
    return b.limit(index / length, size / length) * length;
  };
  Index limitedK = limit(k, gemm.sizeK, operand.isKMajor);
  Point point =
      gemm.locate(operand, limitedK,
                  limit(operand.first + mn, operand.size, !operand.isKMajor));
  auto [buffer, offset] = *gemm.evaluator.locate(operand.value, point);
  Value inside;
  for (auto [index, size] : llvm::zip(point, operand.extents))
    inside = b.both(inside, b.isLive(index, size));
  if (inside)
    offset = b.toIndex(select({b, inside}, b.toExpr(offset), 0), buffer.size);
  // The newest term of `k` counts the tiles. The others can leave the loop.
  Index tile = k.isConstant() ? Index() : Index(k.getTerms().back().first);
  Index moving =
      tile * offset.getStride(tile).value_or(0) + offset.getConstant();
  buffer.pointer = b.getAddress(buffer, offset - moving);
  Value address = getSplitAddress(b, buffer, moving);

  // The bytes that count: K may end before the vector, or inside it.
  Size liveK = gemm.whole.kBox.getCount();
  bool isCut = operand.isKMajor && divideFloor(liveK, lanes) * lanes != liveK;
  inside = b.both(inside, b.isLive(k, liveK));
  int64_t bytes = lanes * getElementBytes(source);
  Expr live(b, arith::ConstantIntOp::create(b, b.getI32Type(), bytes));
  if (isCut)
    live = atMost(Expr(b, b.getSize(liveK)) - b.toExpr(k), lanes).resize(32) *
           getElementBytes(source);
  if (inside)
    live = select({b, inside}, live, 0);
  if (unit.hasAsyncCopies() && !isWidened) {
    unit.copyAsync(getSplitAddress(b, shared, target), address, bytes,
                   inside || isCut ? live.value() : nullptr);
    return {};
  }

  Type type = b.getI32Type();
  if (bytes > kWordBytes)
    type = VectorType::get({bytes / kWordBytes}, type);
  auto load = LLVM::LoadOp::create(b, type, address, bytes);
  load.setInvariant(buffer.isConstant);
  Values words = splitLanes(b, load);
  for (auto [i, value] : llvm::enumerate(words)) {
    Expr word(b, value);
    if (isCut) {
      Expr bits = atLeast(live - kWordBytes * i, 0) * 8;
      word = select(bits < kWordBits, word & ((1 << bits) - 1), word);
    } else if (inside) {
      word = select({b, inside}, word, 0);
    }
    value = word.value();
  }
  return words;
}

Values MatrixTile::startCopy(const Index &k, const Index &stage) {
  if (narrow)
    narrow->load(k);
  Values words;
  for (auto &[ownK, mn] : vectors)
    words.append(source ? loadVector(k + ownK, mn, locate(stage, ownK, mn))
                        : evaluateVector(k + ownK, mn));
  return words;
}

void MatrixTile::endCopy(const Index &stage, ValueRange registers) {
  if (narrow)
    narrow->forEachVector(operand.isKMajor, kLanes * unit.perWord,
                          [&](const Index &k, const Index &mn,
                              NarrowBlock &block, ArrayRef<Patch> places) {
                            store(stage, k, mn, decodeVector(block, places));
                          });
  if (registers.empty())
    return;
  size_t count = registers.size() / vectors.size();
  for (auto [i, corner] : llvm::enumerate(vectors)) {
    Values words;
    for (Value word : registers.slice(i * count, count))
      words.append(isWidened ? unit.widen(word, source) : Values{word});
    store(stage, corner.first, corner.second, words);
  }
}

} // namespace weir::codegen::gpu
