//===- Convert.cpp - Moves, packing and conversions -----------------------===//

#include "tests/cuda/ptx/Decoder.h"

#include <algorithm>
#include <cmath>

namespace weir::emulator {
namespace {

constexpr uint32_t kHalfNan = 0x7FFF;

/// Truncates, and sets the last bit if that lost any, so that a second rounding
/// gives what one alone would.
uint32_t roundToOdd(double x) {
  auto nearest = static_cast<float>(x);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest == x)
    return bits;
  return (std::abs(nearest) > std::abs(x) ? bits - 1 : bits) | 1U;
}

void decodeMove(Decoder &d) {
  Type type = d.takeType();
  const Operand &to = d.operand(0), &from = d.operand(1);
  size_t count = std::max(to.items.size(), from.items.size());
  if (count == 0) {
    type = {Type::Float, type.bits}; // Only the bits move.
    d.move(d.out(type), d.in(1, type), type.isWide());
    return;
  }
  Type part = {Type::Unsigned, type.bits / static_cast<int>(count)};
  size_t perWord = std::min<size_t>(32 / part.bits, count);
  if (!to.items.empty()) {
    Reg whole = d.in(1, type);
    for (size_t i = 0; i < count; ++i)
      d.move(d.out(to.items[i], part),
             d.extract(whole + i / perWord, part, i % perWord * part.bits));
    return;
  }
  std::vector<Reg> parts;
  parts.reserve(count);
  for (const Operand &item : from.items)
    parts.push_back(d.in(item, {Type::Float, part.bits}));
  for (size_t word = 0; word < count / perWord; ++word)
    d.move(d.out(type) + word,
           d.pack({&parts[word * perWord], perWord}, part.bits));
}

/// Rounds an f64 to a whole number, if the instruction says how.
Reg roundToWhole(Decoder &d, Reg value) {
  const std::array handlers = {
      lanewise<double, double>([](double x) { return std::nearbyint(x); }),
      lanewise<double, double>([](double x) { return std::trunc(x); }),
      lanewise<double, double>([](double x) { return std::floor(x); }),
      lanewise<double, double>([](double x) { return std::ceil(x); })};
  int mode = d.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  return mode < 0 ? value : d.compute(handlers[mode], {value});
}

/// Clamps a whole f64 to the type's range. NaN gives 0, or the sign bit alone
/// from an f64 or to 64 bits.
Reg floatToInteger(Decoder &d, Reg value, Type from, Type to) {
  int digits = to.bits - to.isSigned();
  uint64_t signBit = uint64_t{1} << (to.bits - 1);
  Handler convert = forInteger(to, []<typename T>(T) {
    return lanewise<T, double, double, T, T>(
        [](double x, double limit, T max, T ofNan) -> T {
          T min = std::is_signed_v<T> ? -max - 1 : 0;
          if (x != x)
            return ofNan;
          return x >= limit ? max : x <= static_cast<double>(min) ? min : T(x);
        });
  });
  uint64_t ofNan =
      from.isWide() || to.isWide() ? (to.isSigned() ? -signBit : signBit) : 0;
  return d.compute(
      convert,
      {value, d.constant(std::bit_cast<uint64_t>(std::ldexp(1.0, digits))),
       d.constant(~uint64_t{0} >> (64 - digits)), d.constant(ofNan)});
}

/// `value` is an f64, or else an integer of type `from`.
Reg toFloat(Decoder &d, Reg value, Type from, Type to, int rounding) {
  auto convertTo = [&]<typename To>(To) {
    auto make = []<typename T>(T) {
      return lanewise<To, T>([](T x) { return static_cast<To>(x); });
    };
    return from.isFloat() ? make(0.0) : forInteger(from, make);
  };
  if (to.bits == 16 && rounding > 0)
    d.refuse();
  if (rounding > 0)
    setRounding(d, rounding);
  value = d.compute(to.bits == 32 ? convertTo(0.0F) : convertTo(0.0), {value});
  if (rounding > 0)
    setRounding(d, 0);
  return to.bits == 16 ? narrowToHalf(d, value, to) : value;
}

/// Rounds an f32 to ten bits of mantissa, with ties away from zero.
void decodeRoundToTf32(Decoder &d) {
  if (d.takeRest() != "tf32.f32")
    d.refuse();
  d.emit(lanewise<uint32_t, float>([](float x) {
           return std::isnan(x)
                      ? 0x7FFFE000U
                      : (std::bit_cast<uint32_t>(x) + 0x1000U) & ~0x1FFFU;
         }),
         {d.out(kU32), d.in(1, {Type::Float, 32})});
}

void decodeConvert(Decoder &d) {
  Type to = d.takeType(), from = d.takeType();
  if (!to.isFloat() && !from.isFloat()) {
    // Narrowing keeps the low bits, and widening follows the source's sign.
    Type kept = to.bits <= from.bits ? to : from;
    Reg value = d.extract(d.in(1, from), kept);
    d.assign(d.operand(0), to.bits < 32 ? d.extract(value, to) : value,
             to.isWide() ? kept : to);
    return;
  }
  int rounding = d.takeOneOf({"rn", "rz", "rm", "rp"});
  bool flushes = d.take("ftz"), saturates = d.take("sat");
  std::vector<Reg> parts;
  // Of a pair, the last operand is the low half.
  for (size_t i = to.isPair ? 2 : 1; i > 0; --i) {
    Reg value = d.in(i, from);
    if (from.isFloat()) {
      value = flushes && from.bits == 32 ? flushSubnormal(d, value) : value;
      value = widenFloat(d, value, from);
      value = roundToWhole(d, from.isWide() ? value : toDouble(d, value));
    }
    if (saturates && from.isFloat() && to.isFloat())
      value = d.compute(lanewise<double, double>([](double x) {
                          return x > 0 ? std::min(x, 1.0) : 0;
                        }),
                        {value});
    value = to.isFloat() ? toFloat(d, value, from, to, rounding)
                         : floatToInteger(d, value, from, to);
    bool isSingle = to.isFloat() && to.bits == 32;
    parts.push_back(flushes && isSingle ? flushSubnormal(d, value) : value);
  }
  d.assign(d.operand(0), d.pack(parts, 16), to);
}

} // namespace

Reg widenFloat(Decoder &d, Reg value, Type type, int part) {
  if (type.bits != 16)
    return value;
  if (part == 1)
    value = d.extract(value, {Type::Unsigned, 16}, 16);
  return d.compute(
      type.kind == Type::Bfloat
          ? lanewise<float, uint32_t>([](uint32_t x) { return fromBfloat(x); })
          : lanewise<float, uint32_t>([](uint32_t x) { return fromHalf(x); }),
      {value});
}

Reg toDouble(Decoder &d, Reg single) {
  return d.compute(lanewise<double, float>(std::identity()), {single});
}

Reg narrowToHalf(Decoder &d, Reg value, Type type) {
  Handler toBfloat = lanewise<uint32_t, double>([](double x) {
    uint32_t bits = roundToOdd(x);
    return x != x ? kHalfNan : (bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U;
  });
  Handler toHalf = lanewise<uint32_t, double>([](double x) {
    auto half = static_cast<_Float16>(std::bit_cast<float>(roundToOdd(x)));
    return x != x ? kHalfNan : std::bit_cast<uint16_t>(half);
  });
  return d.compute(type.kind == Type::Bfloat ? toBfloat : toHalf, {value});
}

bool decodeConversion(Decoder &d) {
  if (d.name() == "mov")
    decodeMove(d);
  else if (d.name() == "cvt" && d.take("rna"))
    decodeRoundToTf32(d);
  else if (d.name() == "cvt")
    decodeConvert(d);
  else
    return false;
  return true;
}

} // namespace weir::emulator
