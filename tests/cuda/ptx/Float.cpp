//===- Float.cpp - Floating-point arithmetic, and all comparisons ---------===//
// 16-bit floats are computed in f64 and rounded once. Approximate instructions
// give the host's answer, which lies within their bounds.

#include "tests/cuda/ptx/Decoder.h"

#include <cfenv>
#include <cmath>

namespace weir::emulator {
namespace {

/// The GPU has one f32 NaN for all results, whose low bits are all set.
template <typename T>
T canonical(T x) {
  if constexpr (std::is_same_v<T, float>)
    return std::isnan(x) ? std::bit_cast<float>(0x7FFFFFFF) : x;
  return x;
}

struct Arithmetic {
  size_t arity;
  Handler single, wide;
};

template <size_t Arity, typename Function>
Arithmetic arithmetic(Function) {
  auto make = []<typename T, size_t... I>(T, std::index_sequence<I...>) {
    return lanewise<T, std::conditional_t<I >= 0, T, void>...>(
        [](auto... operands) { return canonical<T>(Function()(operands...)); });
  };
  constexpr std::make_index_sequence<Arity> kOperands;
  return {Arity, make(0.0F, kOperands), make(0.0, kOperands)};
}

/// -0 is less than +0.
template <bool IsMax, bool KeepsNan>
Arithmetic extremum() {
  return arithmetic<2>([](auto x, auto y) {
    if (std::isnan(x) || std::isnan(y))
      return std::isnan(x) == KeepsNan ? x : y;
    bool isLess = x == y ? std::signbit(x) : x < y;
    return isLess == IsMax ? y : x;
  });
}

std::optional<Arithmetic> findArithmetic(Decoder &d) {
  static const std::map<std::string_view, Arithmetic> kTable = {
      {"add", arithmetic<2>(std::plus())},
      {"sub", arithmetic<2>(std::minus())},
      {"mul", arithmetic<2>(std::multiplies())},
      {"div", arithmetic<2>(std::divides())},
      {"fma", arithmetic<3>([](auto... x) { return std::fma(x...); })},
      {"neg", arithmetic<1>(std::negate())},
      {"abs", arithmetic<1>([](auto x) { return std::abs(x); })},
      {"rcp", arithmetic<1>([](auto x) { return 1 / x; })},
      {"sqrt", arithmetic<1>([](auto x) { return std::sqrt(x); })},
      {"rsqrt", arithmetic<1>([](double x) { return 1 / std::sqrt(x); })},
      {"ex2", arithmetic<1>([](auto x) { return std::exp2(x); })},
      {"lg2", arithmetic<1>([](auto x) { return std::log2(x); })},
      {"min", extremum<false, false>()},
      {"max", extremum<true, false>()},
  };
  if ((d.name() == "min" || d.name() == "max") && d.take("NaN"))
    return d.name() == "min" ? extremum<false, true>() : extremum<true, true>();
  auto found = kTable.find(d.name());
  return found == kTable.end() ? std::nullopt : std::optional(found->second);
}

void decodeHalves(Decoder &d, Type type, const Arithmetic &arithmetic) {
  d.take("rn");
  std::vector<Reg> parts;
  for (int part = 0; part <= type.isPair; ++part) {
    std::array<Reg, 3> in{};
    for (size_t i = 0; i < arithmetic.arity; ++i)
      in[i] = toDouble(d, widenFloat(d, d.in(i + 1, type), type, part));
    Reg exact = d.compute(arithmetic.wide, {in[0], in[1], in[2]});
    parts.push_back(narrowToHalf(d, exact, type));
  }
  d.move(d.out(type), d.pack(parts, 16));
}

template <typename T>
Handler findComparison(Decoder &d) {
  auto with = []<typename Function>(Function) {
    return lanewise<bool, T, T>(Function());
  };
  if (d.take("eq"))
    return with(std::equal_to());
  if (d.take("ne"))
    return with([](T x, T y) { return x < y || x > y; });
  if (d.take("lt") || d.take("lo"))
    return with(std::less());
  if (d.take("le") || d.take("ls"))
    return with(std::less_equal());
  if (d.take("gt") || d.take("hi"))
    return with(std::greater());
  if (d.take("ge") || d.take("hs"))
    return with(std::greater_equal());
  if constexpr (std::is_floating_point_v<T>) {
    if (d.take("equ"))
      return with([](T x, T y) { return !(x < y || x > y); });
    if (d.take("neu"))
      return with(std::not_equal_to());
    if (d.take("ltu"))
      return with([](T x, T y) { return !(x >= y); });
    if (d.take("leu"))
      return with([](T x, T y) { return !(x > y); });
    if (d.take("gtu"))
      return with([](T x, T y) { return !(x <= y); });
    if (d.take("geu"))
      return with([](T x, T y) { return !(x < y); });
    if (d.take("num"))
      return with([](T x, T y) { return !std::isunordered(x, y); });
    if (d.take("nan"))
      return with([](T x, T y) { return std::isnan(x) || std::isnan(y); });
  }
  d.refuse();
}

void decodeSetPredicate(Decoder &d) {
  Type type = d.takeType();
  bool flushes = type.bits == 32 && type.isFloat() && d.take("ftz");
  auto find = [&]<typename T>(T) { return findComparison<T>(d); };
  Handler compare = !type.isFloat() ? forInteger(type, find)
                    : type.isWide() ? find(0.0)
                                    : find(0.0F);
  const Operand &results = d.operand(0);
  if (results.items.size() != (type.isPair ? 2 : 0))
    d.refuse();
  for (int part = 0; part <= type.isPair; ++part) {
    std::array in = {d.in(1, type), d.in(2, type)};
    for (Reg &reg : in) {
      reg = type.isFloat() ? widenFloat(d, reg, type, part) : reg;
      reg = flushes ? flushSubnormal(d, reg) : reg;
    }
    d.emit(compare,
           {d.out(type.isPair ? results.items[part] : results, kPredicate),
            in[0], in[1]});
  }
}

} // namespace

Reg flushSubnormal(Decoder &d, Reg single) {
  return d.compute(lanewise<uint32_t, uint32_t>([](uint32_t bits) {
                     return bits & 0x7F800000U ? bits : bits & 0x80000000U;
                   }),
                   {single});
}

void setRounding(Decoder &d, int mode) {
  constexpr std::array kModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD,
                                 FE_UPWARD};
  d.emit([](Warp &, const Op &op) { std::fesetround(op.value); }, {},
         kModes[mode]);
}

bool decodeFloat(Decoder &d) {
  Type type = d.takeType();
  if (d.name() == "copysign") { // The sign comes first.
    Handler handler = forBits(type, []<typename T>(T) {
      return lanewise<T, T, T>([](T sign, T x) {
        return (x & ~T{} >> 1U) | (sign & ~(~T{} >> 1U));
      });
    });
    d.emit(handler, {d.out(type), d.in(1, type), d.in(2, type)});
    return true;
  }
  std::optional<Arithmetic> arithmetic = findArithmetic(d);
  if (!arithmetic)
    return false;
  if (type.bits == 16) {
    decodeHalves(d, type, *arithmetic);
    return true;
  }
  int rounding = d.takeOneOf({"rn", "rz", "rm", "rp"});
  d.takeOneOf({"approx", "full"});
  bool flushes = d.take("ftz") && !type.isWide();
  std::array<Reg, 3> in{};
  for (size_t i = 0; i < arithmetic->arity; ++i)
    in[i] = flushes ? flushSubnormal(d, d.in(i + 1, type)) : d.in(i + 1, type);
  if (rounding > 0)
    setRounding(d, rounding);
  Reg result = d.out(type);
  d.emit(type.isWide() ? arithmetic->wide : arithmetic->single,
         {result, in[0], in[1], in[2]});
  if (rounding > 0)
    setRounding(d, 0);
  if (flushes)
    d.move(result, flushSubnormal(d, result));
  return true;
}

bool decodeComparison(Decoder &d) {
  if (d.name() == "setp") {
    decodeSetPredicate(d);
    return true;
  }
  if (d.name() != "selp")
    return false;
  Type type = d.takeType();
  type = {Type::Float, type.bits}; // Only the bits move.
  Handler select = forBits(type, []<typename T>(T) {
    return lanewise<T, T, T, bool>([](T x, T y, bool p) { return p ? x : y; });
  });
  d.emit(select,
         {d.out(type), d.in(1, type), d.in(2, type), d.in(3, kPredicate)});
  return true;
}

} // namespace weir::emulator
