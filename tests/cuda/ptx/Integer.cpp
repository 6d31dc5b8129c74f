//===- Integer.cpp - Integer and logic instructions -----------------------===//
// Built with -fwrapv. Lanes that are not active compute too, so nothing traps.

#include "tests/cuda/ptx/Decoder.h"

namespace weir::emulator {
namespace {

template <typename T>
constexpr uint32_t kBits = sizeof(T) * 8;
template <typename T>
using Twice = std::conditional_t<
    sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
    std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>>;

template <typename Function>
Handler binary(Type type, Function) {
  return forInteger(
      type, []<typename T>(T) { return lanewise<T, T, T>(Function()); });
}

template <typename Function>
Handler signless(Type type, Function) {
  return forBits(type,
                 []<typename T>(T) { return lanewise<T, T, T>(Function()); });
}

/// The result of a division by zero is the machine's choice.
template <bool IsRemainder>
Handler divide(Type type) {
  return binary(type, []<typename T>(T x, T y) -> T {
    if (y == 0)
      return ~T{};
    if (std::is_signed_v<T> && y == ~T{})
      return IsRemainder ? 0 : -x;
    return IsRemainder ? x % y : x / y;
  });
}

Handler findBinary(std::string_view name, Type type) {
  if (name == "add")
    return signless(type, std::plus());
  if (name == "sub")
    return signless(type, std::minus());
  if (name == "and")
    return signless(type, std::bit_and());
  if (name == "or")
    return signless(type, std::bit_or());
  if (name == "xor")
    return signless(type, std::bit_xor());
  if (name == "min")
    return binary(type, [](auto x, auto y) { return x < y ? x : y; });
  if (name == "max")
    return binary(type, [](auto x, auto y) { return x < y ? y : x; });
  if (name == "div")
    return divide<false>(type);
  return name == "rem" ? divide<true>(type) : nullptr;
}

Handler findUnary(std::string_view name, Type type) {
  auto same = [&]<typename Function>(Function) {
    return forBits(type,
                   []<typename T>(T) { return lanewise<T, T>(Function()); });
  };
  if (name == "not")
    return same(std::bit_not());
  if (name == "neg")
    return same(std::negate());
  if (name == "abs")
    return same([]<typename T>(T x) { return x >> (kBits<T> - 1) ? -x : x; });
  if (name != "brev")
    return nullptr;
  return same([]<typename T>(T x) {
    T reversed = 0;
    for (uint32_t bit = 0; bit < kBits<T>; ++bit)
      reversed = reversed << 1U | (x >> bit & 1U);
    return reversed;
  });
}

Handler findCount(std::string_view name, Type type) {
  if (name == "popc")
    return forBits(type, []<typename T>(T) {
      return lanewise<uint32_t, T>([](T x) { return std::popcount(x); });
    });
  if (name != "clz")
    return nullptr;
  return forBits(type, []<typename T>(T) {
    return lanewise<uint32_t, T>([](T x) { return std::countl_zero(x); });
  });
}

/// Amounts past the width count as the width.
Handler findShift(std::string_view name, Type type) {
  if (name == "shl")
    return forBits(type, []<typename T>(T) {
      return lanewise<T, T, uint32_t>(
          [](T x, uint32_t by) { return by < kBits<T> ? x << by : 0; });
    });
  if (name != "shr")
    return nullptr;
  return forInteger(type, []<typename T>(T) {
    return lanewise<T, T, uint32_t>([](T x, uint32_t by) {
      return by < kBits<T> ? x >> by : x >> (kBits<T> - 1) >> 1;
    });
  });
}

/// `add` and `sub` that read or write the carry flag.
void decodeCarrying(Decoder &d, Type type, bool setsCarry) {
  bool isAdd = d.name().starts_with("add");
  Reg x = d.in(1, type), y = d.in(2, type);
  Reg carry = d.name().ends_with('c') ? kCarry : d.constant(0);
  auto make = [&]<typename Function>(Function) {
    auto wide = []<typename T>(T x, T y, bool carry) {
      return Function()(Function()(Twice<T>(x), y), carry);
    };
    using Wide = decltype(wide);
    Reg result = d.compute(
        forBits(type,
                []<typename T>(T) { return lanewise<T, T, T, bool>(Wide()); }),
        {x, y, carry});
    if (setsCarry)
      d.emit(forBits(type,
                     []<typename T>(T) {
                       return lanewise<bool, T, T, bool>([](T x, T y, bool c) {
                         return Wide()(x, y, c) >> kBits<T> != 0;
                       });
                     }),
             {kCarry, x, y, carry});
    d.move(d.out(type), result, type.isWide());
  };
  isAdd ? make(std::plus()) : make(std::minus());
}

void decodeMultiply(Decoder &d, Type type) {
  enum { Low, High, Wide };
  int mode = d.takeOneOf({"lo", "hi", "wide"});
  Type result = {type.kind, mode == Wide ? 2 * type.bits : type.bits};
  if (mode < 0 || result.bits > 64)
    d.refuse();
  Handler multiply = signless(type, std::multiplies());
  if (mode == High && type.bits == 16)
    multiply = binary(type, [](auto x, auto y) { return x * y >> 16; });
  else if (mode == High)
    multiply = binary(type, []<typename T>(T x, T y) -> T {
      return Twice<T>(x) * y >> kBits<T>;
    });
  else if (mode == Wide && type.bits == 32)
    multiply =
        type.isSigned()
            ? lanewise<int64_t, int32_t, int32_t>(std::multiplies<int64_t>())
            : lanewise<uint64_t, uint32_t, uint32_t>(
                  std::multiplies<uint64_t>());
  Reg x = d.in(1, type), y = d.in(2, type);
  if (d.name() == "mul") {
    d.emit(multiply, {d.out(result), x, y});
    return;
  }
  Reg product = d.compute(multiply, {x, y});
  d.emit(signless(result, std::plus()),
         {d.out(result), product, d.in(3, result)});
}

/// Each factor's type says whether its bytes are signed.
void decodeDotProduct(Decoder &d, Type left) {
  Type right = d.takeType();
  if (left.bits != 32 || right.bits != 32)
    d.refuse();
  Reg x = d.in(1, left), y = d.in(2, right), sum = d.in(3, kU32);
  for (int shift = 0; shift < 32; shift += 8)
    sum = d.compute(
        lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
            [](uint32_t a, uint32_t b, uint32_t c) { return a * b + c; }),
        {d.extract(x, {left.kind, 8}, shift),
         d.extract(y, {right.kind, 8}, shift), sum});
  d.move(d.out(kU32), sum);
}

void decodeFunnelShift(Decoder &d) {
  bool isLeft = d.takeOneOf({"r", "l"}) == 1;
  bool wraps = d.takeOneOf({"clamp", "wrap"}) == 1;
  Reg by = d.compute(findBinary(wraps ? "and" : "min", kU32),
                     {d.in(3, kU32), d.constant(wraps ? 31 : 32)});
  Handler shift = lanewise<uint32_t, uint32_t, uint32_t, uint32_t, bool>(
      [](uint64_t low, uint64_t high, uint32_t by, bool isLeft) {
        return (high << 32U | low) >> ((isLeft ? 32 - by : by) & 63U);
      });
  d.emit(shift,
         {d.out(kU32), d.in(1, kU32), d.in(2, kU32), by, d.constant(isLeft)});
}

template <typename T>
T extractField(T x, uint32_t position, uint32_t length) {
  position &= 0xFFU;
  length = std::min(length & 0xFFU, kBits<T>);
  if (length == 0)
    return 0;
  T shifted = position < kBits<T> ? x >> position : x >> (kBits<T> - 1) >> 1;
  return shifted << (kBits<T> - length) >> (kBits<T> - length);
}

template <typename T>
T insertField(T field, T x, uint32_t position, uint32_t length) {
  position &= 0xFFU;
  length &= 0xFFU;
  if (position >= kBits<T>)
    return x;
  T mask = (length < kBits<T> ? (T{1} << length) - 1 : ~T{}) << position;
  return (x & ~mask) | (field << position & mask);
}

uint32_t permuteBytes(uint64_t low, uint64_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (uint32_t i = 0; i < 4; ++i) {
    uint32_t selector = selectors >> (4 * i);
    uint32_t byte = (high << 32U | low) >> (8 * (selector & 7U)) & 0xFFU;
    if (selector & 8U)
      byte = byte & 0x80U ? 0xFF : 0;
    result |= byte << (8 * i);
  }
  return result;
}

/// Bit `4 * a + 2 * b + c` of `table` is the result for those bits.
uint32_t lookUpBits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (uint32_t row = 0; row < 8; ++row)
    if (table >> row & 1U)
      result |= (row & 4U ? a : ~a) & (row & 2U ? b : ~b) & (row & 1U ? c : ~c);
  return result;
}

bool decodeBitField(Decoder &d, Type type) {
  if (d.name() == "bfe") {
    Handler handler = forInteger(type, []<typename T>(T) {
      return lanewise<T, T, uint32_t, uint32_t>(
          [](auto... operands) { return extractField(operands...); });
    });
    d.emit(handler, {d.out(type), d.in(1, type), d.in(2, kU32), d.in(3, kU32)});
  } else if (d.name() == "bfi") {
    Handler handler = forBits(type, []<typename T>(T) {
      return lanewise<T, T, T, uint32_t, uint32_t>(
          [](auto... operands) { return insertField(operands...); });
    });
    d.emit(handler, {d.out(type), d.in(1, type), d.in(2, type), d.in(3, kU32),
                     d.in(4, kU32)});
  } else if (d.name() == "prmt") {
    d.emit(lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
               [](auto... operands) { return permuteBytes(operands...); }),
           {d.out(type), d.in(1, type), d.in(2, type), d.in(3, type)});
  } else if (d.name() == "lop3") {
    d.emit(lanewise<uint32_t, uint32_t, uint32_t, uint32_t, uint32_t>(
               [](auto... operands) { return lookUpBits(operands...); }),
           {d.out(type), d.in(1, type), d.in(2, type), d.in(3, type),
            d.in(4, type)});
  } else if (d.name() == "shf") {
    decodeFunnelShift(d);
  } else {
    return false;
  }
  return true;
}

} // namespace

bool decodeInteger(Decoder &d) {
  Type type = d.takeType();
  std::string_view name = d.name();
  bool setsCarry =
      (name.starts_with("add") || name.starts_with("sub")) && d.take("cc");
  if (setsCarry || name == "addc" || name == "subc")
    decodeCarrying(d, type, setsCarry);
  else if (name == "mul" || name == "mad")
    decodeMultiply(d, type);
  else if (name == "dp4a")
    decodeDotProduct(d, type);
  else if (Handler handler = findBinary(name, type))
    d.emit(handler, {d.out(type), d.in(1, type), d.in(2, type)});
  else if (Handler handler = findUnary(name, type))
    d.emit(handler, {d.out(type), d.in(1, type)});
  else if (Handler handler = findCount(name, type))
    d.emit(handler, {d.out(kU32), d.in(1, type)});
  else if (Handler handler = findShift(name, type))
    d.emit(handler, {d.out(type), d.in(1, type), d.in(2, kU32)});
  else
    return decodeBitField(d, type);
  return true;
}

} // namespace weir::emulator
