//===- Quantize.cpp - Rounds a weight to 4 or 8 bits, in blocks -----------===//
// Codes reach one step further below zero than above it, so a scale has the
// sign that sends its block's largest element down. A short search then tries
// that element at several codes, fits a scale to each rounding by least
// squares, and keeps the one with the least error. An error counts more in a
// larger element, as a model leans most on its large weights.

#include "runtime/io/Quantize.h"

#include "runtime/io/File.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <thread>

#include <pthread.h>

namespace weir::io {
namespace {

using enum ElementType;
using Floats = float __attribute__((vector_size(16)));
using Integers = int32_t __attribute__((vector_size(16)));

constexpr float kMaxHalf = 65504, kMinNormalHalf = 0x1p-14F;
/// Below this, F16 keeps under 4 bits of a scale.
constexpr float kLeastScale = 0x1p-20F;
constexpr uint32_t kMagnitude = 0x7fffffff, kInfinity = 0x7f800000;

/// The bits of the f32 that equals the F16 or BF16 `bits`.
[[gnu::always_inline]] inline uint32_t widen(uint32_t bits, ElementType type) {
  if (type == BF16)
    return bits << 16;
  uint32_t sign = (bits & 0x8000) << 16, rest = bits & 0x7fff;
  if (rest < 0x400)
    return sign | std::bit_cast<uint32_t>(float(rest) * 0x1p-24F);
  return sign | (rest < 0x7c00 ? (rest << 13) + (112 << 23) : kInfinity);
}

/// A subnormal F16 is coarse, so it rounds up, lest the block be clipped.
uint16_t narrow(float scale, ElementType type) {
  auto bits = std::bit_cast<uint32_t>(scale);
  if (type == BF16)
    return (bits + 0x8000) >> 16;
  float size = std::abs(scale);
  return (bits >> 16 & 0x8000) |
         (size < kMinNormalHalf
              ? uint32_t(size * 0x1p24F + 0.99F)
              : ((bits & kMagnitude) - (112 << 23) + 0x1000) >> 13);
}

/// The nearest integers from `-limit` to `limit - 1`.
[[gnu::always_inline]] inline Floats roundToCodes(Floats x, Floats limit) {
  constexpr float kDropsFraction = 0x1.8p23F;
  x = x > -limit ? x : -limit;
  x = x < limit - 1 ? x : limit - 1;
  return (x + kDropsFraction) - kDropsFraction;
}

[[gnu::always_inline]] inline float sum(Floats x) {
  return (x[0] + x[2]) + (x[1] + x[3]);
}

struct Block {
  /// Zeros fill a short block.
  Floats vectors[kQuantizedBlock / 4];
  /// The element of the largest magnitude.
  float peak;
  /// The block's row-major position, in parts: before, along and after the
  /// axis.
  uint64_t outer, number, inner;
};

/// One pass over all blocks of a tensor.
struct Pass {
  Status check();
  Status run(void (*function)(Pass &, uint64_t index, Block &));
  void load(uint64_t index, Block &block) const;
  static void *work(void *self);

  const HostTensor &wide;
  BlockFormat format;
  const HostTensor *scales = nullptr;
  std::byte *output = nullptr;

  /// The magnitude of the lowest code.
  float limit = 0;
  /// The elements along the axis, the blocks there, and the elements after it.
  uint64_t length = 0, blocks = 0, stride = 1;
  uint64_t blockCount = 0;
  void (*visit)(Pass &, uint64_t, Block &) = nullptr;
  std::atomic<uint64_t> next = 0;
  std::atomic<bool> isFinite = true, isOutOfRange = false, needsRange = false;
};

Status Pass::check() {
  const auto &[element, shape] = wide.type;
  auto isHalf = [](ElementType type) { return type == F16 || type == BF16; };
  if (isHalf(format.scale) && (isHalf(element) || element == F32) &&
      (format.bits == 4 || format.bits == 8) && format.axis < shape.size() &&
      !wide.bytes.empty()) {
    limit = float(1 << (format.bits - 1));
    length = shape[format.axis];
    blocks = (length + kQuantizedBlock - 1) / kQuantizedBlock;
    for (size_t dim = format.axis + 1; dim < shape.size(); ++dim)
      stride *= shape[dim];
    blockCount = wide.bytes.size() / elementBytes(element) / length * blocks;
    if (!scales || scales->bytes.size() == blockCount * sizeof(uint16_t))
      return {};
  }
  return makeError(ErrorCode::InvalidArgument, "does not fit its format");
}

void Pass::load(uint64_t index, Block &block) const {
  block.inner = index % stride;
  block.number = index / stride % blocks;
  block.outer = index / stride / blocks;
  uint64_t first = block.number * kQuantizedBlock;
  uint64_t count = std::min<uint64_t>(kQuantizedBlock, length - first);
  ElementType type = wide.type.element;
  size_t size = type == F32 ? 4 : 2, step = stride * size;
  const std::byte *source = wide.bytes.data() + block.inner * size +
                            (block.outer * length + first) * step;
  uint32_t elements[kQuantizedBlock] = {}, peak = 0;
  for (uint64_t i = 0; i < count; ++i, source += step) {
    uint32_t bits = 0;
    if (uint16_t half = 0; type == F32) {
      std::memcpy(&bits, source, sizeof(bits));
    } else {
      std::memcpy(&half, source, sizeof(half));
      bits = widen(half, type);
    }
    elements[i] = bits;
    // With the sign in the lowest bit, floats are ordered by magnitude.
    bits = bits << 1 | bits >> 31;
    peak = bits > peak ? bits : peak;
  }
  std::memcpy(block.vectors, elements, sizeof(elements));
  block.peak = std::bit_cast<float>(peak >> 1 | peak << 31);
}

constexpr uint64_t kBlocksPerTurn = 4096;

void *Pass::work(void *self) {
  Pass &pass = *static_cast<Pass *>(self);
  Block block;
  for (uint64_t index = 0, end = 0;; ++index) {
    if (index == end) {
      index = pass.next.fetch_add(kBlocksPerTurn);
      end = index + kBlocksPerTurn;
    }
    if (index >= pass.blockCount)
      return nullptr;
    pass.load(index, block);
    if (std::isfinite(block.peak))
      pass.visit(pass, index, block);
    else
      pass.isFinite = false;
  }
}

Status Pass::run(void (*function)(Pass &, uint64_t, Block &)) {
  visit = function;
  // If a thread cannot start, the others do its share.
  pthread_t threads[63];
  uint64_t count = 0, cores = std::thread::hardware_concurrency();
  while (count < std::size(threads) && count + 1 < cores &&
         count < blockCount / kBlocksPerTurn &&
         ::pthread_create(&threads[count], nullptr, work, this) == 0)
    ++count;
  work(this);
  while (count > 0)
    ::pthread_join(threads[--count], nullptr);
  wide.file->release(wide.bytes);
  if (isFinite && !isOutOfRange)
    return {};
  return makeError(ErrorCode::InvalidArgument,
                   isFinite ? "is too large or too small for scales of f16; "
                              "compile with these weights"
                            : "has a NaN or an infinity, and cannot be "
                              "quantized");
}

void storeScale(Pass &pass, uint64_t index, Block &block) {
  if (block.peak == 0)
    return;
  for (Floats &x : block.vectors)
    x /= -block.peak;
  // Clipping the largest element pays with few codes. With many, the search
  // only finds a grid that happens to fit.
  constexpr int kTries = 9;
  constexpr float kLeastWeight = 0.125F;
  float step = pass.format.bits == 4 ? 0.25F : 0.75F;
  float factor = pass.format.bits == 4 ? 9 : 128;
  float bestGain = 0, bestScale = 0;
  Floats limit = Floats{} + pass.limit;
  for (int i = 0; i < kTries; ++i, factor -= step) {
    Floats products = {}, squares = {};
    for (Floats x : block.vectors) {
      Floats codes = roundToCodes(x * factor, limit);
      Floats weighted = codes * ((x < 0 ? -x : x) + kLeastWeight);
      products += x * weighted;
      squares += codes * weighted;
    }
    // This scale's error is `gain` less than that of all zeros.
    float scale = sum(products) / sum(squares), gain = scale * sum(products);
    if (gain > bestGain) {
      bestGain = gain;
      bestScale = scale;
    }
  }
  bestScale *= -block.peak;
  if (float size = std::abs(bestScale);
      pass.format.scale == F16 && (size > kMaxHalf || size < kLeastScale / 2))
    pass.isOutOfRange = true;
  uint16_t bits = narrow(bestScale, pass.format.scale);
  std::memcpy(pass.output + index * sizeof(bits), &bits, sizeof(bits));
}

void storeWords(Pass &pass, uint64_t index, Block &block) {
  uint16_t half = 0;
  std::memcpy(&half, &pass.scales->bytes[index * sizeof(half)], sizeof(half));
  auto scale = std::bit_cast<float>(widen(half, pass.format.scale));
  uint32_t bits = pass.format.bits;
  uint64_t rowWords = (pass.length * bits + 31) / 32;
  // A block has as many words as a code has bits.
  uint64_t number = block.number * bits;
  Floats limit = Floats{} + pass.limit;
  uint32_t word = 0, shift = 0;
  for (Floats x : block.vectors) {
    auto codes = __builtin_convertvector(
        roundToCodes(scale == 0 ? Floats{} : x / scale, limit) + limit,
        Integers);
    word |=
        (((uint32_t(codes[3]) << bits | codes[2]) << bits | codes[1]) << bits |
         codes[0])
        << shift;
    shift += 4 * bits;
    if (shift < 32)
      continue;
    if (number == rowWords)
      return;
    uint64_t at = (block.outer * rowWords + number++) * pass.stride;
    std::memcpy(pass.output + (at + block.inner) * sizeof(word), &word,
                sizeof(word));
    word = shift = 0;
  }
}

} // namespace

Status quantize(HostTensor &tensor, BlockFormat format,
                const HostTensor *scales) {
  Pass pass{tensor, format, scales};
  WEIR_TRY(pass.check());
  uint64_t count = scales ? (pass.length * format.bits + 31) / 32 : pass.blocks;
  ElementType element = scales ? U32 : format.scale;
  WEIR_ASSIGN(auto file, MappedFile::allocate(pass.blockCount / pass.blocks *
                                                  count * elementBytes(element),
                                              pass.output));
  WEIR_TRY(pass.run(scales ? storeWords : storeScale));
  tensor.type.element = element;
  tensor.type.shape[format.axis] = count;
  tensor.bytes = file->bytes();
  tensor.file = std::move(file);
  return {};
}

Result<ElementType> chooseScaleType(const HostTensor &wide, uint32_t axis,
                                    uint32_t bits) {
  Pass pass{wide, {axis, bits, F16}};
  WEIR_TRY(pass.check());
  WEIR_TRY(pass.run([](Pass &pass, uint64_t, Block &block) {
    // The search may change a scale, but by less than a factor of two.
    float scale = std::abs(block.peak) / pass.limit;
    if (scale != 0 && (scale < kLeastScale || scale > kMaxHalf / 2))
      pass.needsRange = true;
  }));
  return pass.needsRange ? BF16 : F16;
}

} // namespace weir::io
