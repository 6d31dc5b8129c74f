//===- PackedMatrix.cpp - A GEMV's matrix, read as words ------------------===//

#include "compiler/Codegen/Gpu/Products/PackedMatrix.h"

#include "compiler/Codegen/Common/Conversions.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Products/Cells.h"

namespace weir::codegen::gpu {
namespace {

constexpr int64_t kWordBits = 32, kHalfBits = 16, kByteBias = 128;
/// Times a number of 16 bits, or of 8, these repeat it across a word.
constexpr int64_t kEachHalf = 0x00010001, kEachByte = 0x01010101;

bool isSingle(Type type) { return type.isFloat() && !type.isF64(); }

/// Whether converting a float or a byte to the float `to` changes no value.
bool isExact(Type from, Type to) {
  auto source = dyn_cast<FloatType>(from);
  return from == to || (source ? APFloat::isRepresentableBy(
                                     source.getFloatSemantics(),
                                     cast<FloatType>(to).getFloatSemantics())
                               : to.getIntOrFloatBitWidth() >= kHalfBits);
}

/// The float of `type` that starts `shift` bits into `word`.
Expr decodeFloat(const Expr &word, int64_t shift, Type type) {
  int64_t bits = type.getIntOrFloatBitWidth();
  if (type.isBF16())
    return (shift ? word & 0xffff0000 : word << kHalfBits).asFloat();
  if (!isa<Float8E4M3FNType, Float8E5M2Type, Float4E2M1FNType>(type))
    return fromBits((shift ? word >> shift : word).resize(bits), type);
  // Two codes at a time become the f16 with their sign, exponent and mantissa.
  constexpr int kHalfMantissaBits = 10, kHalfBias = 15;
  FloatFormat format(type);
  auto move = [&](int64_t to) {
    int64_t by = to - shift % kHalfBits;
    return by < 0 ? word >> -by : word << by;
  };
  int64_t lowest = kHalfMantissaBits - format.mantissaBits;
  Expr pair = move(lowest) & kEachHalf * (llvm::maxIntN(bits) << lowest);
  if (isa<Float8E4M3FNType>(type)) // Only a NaN carries into the exponent.
    pair = pair | ((pair + (kEachHalf << lowest)) & kEachHalf * 0x4000);
  pair = pair | (move(kHalfBits - bits) & kEachHalf * 0x8000);
  Expr half =
      fromBits((shift < kHalfBits ? pair : pair >> kHalfBits).resize(kHalfBits),
               word.builder().getF16Type());
  // The smallest codes are subnormal in f16, and must not be flushed.
  half.value().getDefiningOp()->setAttr(kExactAttr,
                                        word.builder().getUnitAttr());
  return half * std::ldexp(1.0, kHalfBias - format.bias);
}

} // namespace

std::optional<Patch> findWord(const Contraction &gemm) {
  const Contraction::Operand &matrix = gemm.rhs;
  if (std::optional<Packing> packing = Packing::find(gemm, matrix))
    return packing->word;
  IndexPool pool;
  auto trace = [&](const Index &k, const Index &n) {
    return traceAccess(matrix.value,
                       matrix.locate(pool.getVariable(gemm.batches), k, n),
                       pool);
  };
  std::optional<Access> access = trace(0, 0);
  if (!access || matrix.isPadded || !matrix.box.isPrefix() ||
      !gemm.kBox.isPrefix() || !isSingle(elementTypeOf(matrix.value)) ||
      !isSingle(elementTypeOf(gemm.result)))
    return std::nullopt;
  Type stored = elementTypeOf(access->input);
  int64_t bits = stored.getIntOrFloatBitWidth(), codes = kWordBits / bits;
  if (bits != 8 && !(isSingle(stored) && bits >= kHalfBits))
    return std::nullopt;

  bool isAlongK = isKMajor(matrix);
  int64_t lanes = codes * kLanes, size = isAlongK ? gemm.getK() : matrix.size;
  if (size % lanes != 0)
    return std::nullopt;
  Index vector = pool.getVariable(size / lanes) * lanes + pool.getLane(lanes);
  access = isAlongK ? trace(vector, pool.getVariable(matrix.size))
                    : trace(pool.getVariable(gemm.getK()), vector);
  auto [number, lane] =
      linearize(access->point, shapeOf(access->input)).divide(lanes);
  if (number.getLanes() != 1 || lane != pool.getLane(lanes))
    return std::nullopt;
  return isAlongK ? Patch{codes, 1} : Patch{1, codes};
}

PackedMatrix::PackedMatrix(Gemm &gemm, const Index &n)
    : gemm(gemm), b(gemm.b),
      shape{b.config.getThreadTile()[2], b.config.getThreadTile()[1]},
      firstN(gemm.rhs.first + n) {
  const Gemm::Operand &matrix = gemm.rhs;
  IndexPool pool;
  Index k = pool.getVariable(gemm.sizeK);
  Element source =
      traceElement(matrix.value,
                   matrix.locate(pool.getVariable(gemm.whole.batches), k,
                                 pool.getVariable(matrix.size)),
                   pool);
  code = elementTypeOf(source.value);
  rounds = !isExact(code, elementTypeOf(matrix.value));
  words = {matrix.value, *findWord(gemm.whole)};
  if (!matrix.packing) {
    knownZero = code.isSignlessInteger() ? kByteBias : 0;
    return;
  }

  op = matrix.packing->op;
  code = op.getCode();
  words.tensor = op.getWords();
  Patch block = {std::min(matrix.packing->block.k, shape.k),
                 std::min(matrix.packing->block.mn, shape.mn)};
  bool isFixed =
      llvm::all_of(getBlockPoint(op, source.point),
                   [&](const Index &index) { return index.getStride(k) == 0; });
  scales = {op.getScales(), block, isFixed};
  zeros = {op.getZeros(), block, isFixed};
  offsets = {op.getOffsets(), block, isFixed};
  TypedAttr zero = getSplatElement(
      traceElement(zeros.tensor, pool.getPoint(shapeOf(zeros.tensor)), pool)
          .value);
  if (auto real = dyn_cast_or_null<FloatAttr>(zero))
    knownZero = real.getValueAsDouble();
  // An offset's sum would turn an infinite activation into NaN, and so might a
  // scale in the padding of K. Short runs are not worth a second set of sums.
  if (!rounds && !offsets.tensor && gemm.whole.kBox.isWhole() &&
      (isFixed || block.k > kLanes * b.config.getThreadTile()[0]))
    scaleRun = block.k;
}

/// Words of a matrix that is not narrow, whose `offset` counts elements.
Value PackedMatrix::loadWords(const Buffer &buffer, const Index &offset) {
  int64_t bits = buffer.type.getIntOrFloatBitWidth(), codes = kWordBits / bits;
  if (b.getAlignment(buffer, 0) * 8 >= kWordBits)
    return b.load({buffer.pointer, b.getI32Type(), buffer.size / codes,
                   buffer.isConstant},
                  offset / codes);
  // A view may start anywhere.
  Expr word = 0;
  for (int64_t i : llvm::seq(codes))
    word = word | Expr(b, b.load(buffer, offset + i)).resize(kWordBits)
                      << i * bits;
  return word.value();
}

/// Has `load` give each vector of `part` that lies in memory.
void PackedMatrix::read(Part &part, const Index &k, Load load,
                        bool makesCells) {
  const Gemm::Operand &matrix = gemm.rhs;
  Evaluator &evaluator = gemm.evaluator;
  auto get = [&](Point point, int64_t lanes) -> Value {
    if (op)
      point = (&part == &words ? getWordPoint : getBlockPoint)(
          op, evaluator.trace(matrix.value, point).point);
    auto place = evaluator.locate(part.tensor, point);
    Value cells = place ? load(place->first, place->second, lanes) : Value();
    if (!makesCells)
      return nullptr;
    Type type = elementTypeOf(part.tensor);
    if (!place) {
      cells = evaluator.get(part.tensor, point);
    } else if (op) {
      Type stored = elementTypeOf(evaluator.trace(part.tensor, point).value);
      cells = emitDecode(b, cells, stored);
      cells = stored == type ? cells : emitConvert(b, cells, stored, type);
    }
    return &part == &words ? cells
                           : emitConvert(b, cells, type, b.getF32Type());
  };
  part.columns = shape.mn / part.unit.mn;
  part.cells = readCells(gemm, matrix, k, firstN, shape, part.unit, get);
}

Values PackedMatrix::load(const Index &k) {
  Values loaded;
  for (Part *part : {&words, &scales, &zeros, &offsets}) {
    auto load = [&](const Buffer &buffer, const Index &offset, int64_t lanes) {
      return (part->isFixed ? part->fixedLoads : loaded)
          .emplace_back(b.splat(
              op ? b.load(buffer, offset) : loadWords(buffer, offset), lanes));
    };
    if (part->tensor && part->fixedLoads.empty())
      read(*part, k, load, /*makesCells=*/false);
  }
  return loaded;
}

void PackedMatrix::unpack(const Index &k, ValueRange loaded) {
  firstK = k;
  for (Part *part : {&words, &scales, &zeros, &offsets}) {
    ValueRange fixed = part->fixedLoads, &left = part->isFixed ? fixed : loaded;
    auto take = [&](const Buffer &, const Index &, int64_t) {
      return std::exchange(left, left.drop_front()).front();
    };
    if (part->tensor)
      read(*part, k, take, /*makesCells=*/true);
  }
}

/// NVIDIA's GPUs convert integers at an eighth of their speed. So a code
/// becomes the mantissa of a power of two, in which its lowest bit is worth 1.
/// That takes two instructions to a conversion's one, so the converters get
/// five of eight signed bytes, which they manage at the speed of memory.
Expr PackedMatrix::decodeInteger(int64_t k, int64_t n, int64_t shift,
                                 const Expr &zero) {
  constexpr int kMantissaBits = 23;
  int64_t bits = code.getIntOrFloatBitWidth(), top = kWordBits - bits;
  bool isOddWord = (k / words.unit.k + n / words.unit.mn) % 2;
  Expr word = words.at(k, n), flipped = word ^ kEachByte * kByteBias;
  if (bits == 8 && knownZero == kByteBias && shift != top &&
      (shift != 0 || isOddWord))
    return emit<arith::ShRSIOp>((op ? flipped : word) << top - shift, top)
        .to<arith::SIToFPOp>(b.getF32Type());
  if (code.isSignlessInteger())
    word = flipped;
  float power = std::ldexp(1.0F, kMantissaBits - shift % kHalfBits);
  Expr biased = 0;
  if (bits == 8 && shift == top) {
    // An odd addend keeps LLVM from making an `or`, which no shift joins.
    power = std::ldexp(1.0F, kMantissaBits) + 1;
    biased = (word >> top) + llvm::bit_cast<int32_t>(power);
  } else {
    biased = ((shift < kHalfBits ? word : word >> kHalfBits) &
              llvm::maxUIntN(bits) << shift % kHalfBits) |
             llvm::bit_cast<int32_t>(power);
  }
  if (op && !gemm.rhs.packing->hasWholeZeros)
    return (biased.asFloat() - power) - zero;
  return biased.asFloat() -
         (knownZero ? Expr(*knownZero + power) : zero + power);
}

Expr PackedMatrix::decode(int64_t k, int64_t n) {
  int64_t shift =
      (k % words.unit.k + n % words.unit.mn) * code.getIntOrFloatBitWidth();
  Expr zero = knownZero ? *knownZero : zeros.at(k, n);
  Expr element = code.isFloat() ? decodeFloat(words.at(k, n), shift, code)
                                : decodeInteger(k, n, shift, zero);
  if (code.isFloat() && knownZero != 0)
    element = element - zero;
  if (scales.tensor && !scaleRun)
    element = element * scales.at(k, n);
  if (offsets.tensor)
    element = element + offsets.at(k, n);
  if (rounds)
    element = {b, emitConvert(b, element.value(), b.getF32Type(),
                              elementTypeOf(gemm.rhs.value))};
  Value isLive = b.isLive(firstK + k, gemm.whole.kBox.getCount());
  return isLive ? select({b, isLive}, element, 0) : element;
}

} // namespace weir::codegen::gpu
