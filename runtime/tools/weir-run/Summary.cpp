#include "runtime/tools/weir-run/Summary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>

namespace weir::run {
namespace {

using io::ElementType;

template <typename T>
T load(const std::byte *address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// Which bit patterns of a narrow float are not finite numbers.
enum class Special : uint8_t { LastExponent, LastPattern, MinusZero, None };

double decodeFloat(uint32_t bits, int exponentBits, int fractionBits, int bias,
                   Special special = Special::LastExponent) {
  int maxExponent = (1 << exponentBits) - 1, one = 1 << fractionBits;
  int exponent = static_cast<int>(bits >> fractionBits) & maxExponent;
  int fraction = static_cast<int>(bits) & (one - 1);
  double sign = bits >> (exponentBits + fractionBits) & 1 ? -1 : 1;
  if (special == Special::LastExponent && exponent == maxExponent)
    return fraction ? NAN : sign * INFINITY;
  if ((special == Special::LastPattern && (bits & 0x7f) == 0x7f) ||
      (special == Special::MinusZero && bits == 0x80))
    return NAN;
  return sign * std::ldexp(exponent ? one + fraction : fraction,
                           std::max(exponent, 1) - bias - fractionBits);
}

std::string formatReal(double value, bool withSign = false) {
  std::array<char, 32> text;
  std::snprintf(text.data(), text.size(), withSign ? "%+g" : "%g", value);
  return text.data();
}

std::string formatStatistics(ElementType element,
                             std::span<const std::byte> bytes) {
  double min = NAN, max = NAN, sum = 0;
  size_t count = 0, nanCount = 0, step = io::elementBytes(element);
  for (size_t offset = 0; offset < bytes.size(); offset += step) {
    double value = decode(element, &bytes[offset]);
    if (std::isnan(value)) {
      ++nanCount;
      continue;
    }
    min = std::fmin(min, value);
    max = std::fmax(max, value);
    sum += value;
    ++count;
  }
  return concat("min ", formatReal(min), ", max ", formatReal(max), ", mean ",
                formatReal(count ? sum / static_cast<double>(count) : NAN),
                nanCount ? concat(", ", nanCount, " NaN") : "");
}

} // namespace

double decode(ElementType element, const std::byte *address) {
  auto byte = load<uint8_t>(address);
  switch (element) {
  case ElementType::Bool:
  case ElementType::U8:
    return byte;
  case ElementType::U2:
    return byte & 3;
  case ElementType::I2:
    return ((byte & 3) ^ 2) - 2;
  case ElementType::U4:
    return byte & 15;
  case ElementType::I4:
    return ((byte & 15) ^ 8) - 8;
  case ElementType::I8:
    return load<int8_t>(address);
  case ElementType::I16:
    return load<int16_t>(address);
  case ElementType::I32:
    return load<int32_t>(address);
  case ElementType::I64:
    return static_cast<double>(load<int64_t>(address));
  case ElementType::U16:
    return load<uint16_t>(address);
  case ElementType::U32:
    return load<uint32_t>(address);
  case ElementType::U64:
    return static_cast<double>(load<uint64_t>(address));
  case ElementType::F4E2M1FN:
    return decodeFloat(byte, 2, 1, 1, Special::None);
  case ElementType::F6E2M3FN:
    return decodeFloat(byte, 2, 3, 1, Special::None);
  case ElementType::F6E3M2FN:
    return decodeFloat(byte, 3, 2, 3, Special::None);
  case ElementType::F8E3M4:
    return decodeFloat(byte, 3, 4, 3);
  case ElementType::F8E4M3:
    return decodeFloat(byte, 4, 3, 7);
  case ElementType::F8E4M3FN:
    return decodeFloat(byte, 4, 3, 7, Special::LastPattern);
  case ElementType::F8E4M3FNUZ:
    return decodeFloat(byte, 4, 3, 8, Special::MinusZero);
  case ElementType::F8E4M3B11FNUZ:
    return decodeFloat(byte, 4, 3, 11, Special::MinusZero);
  case ElementType::F8E5M2:
    return decodeFloat(byte, 5, 2, 15);
  case ElementType::F8E5M2FNUZ:
    return decodeFloat(byte, 5, 2, 16, Special::MinusZero);
  case ElementType::F8E8M0FNU:
    return byte == 0xff ? NAN : std::ldexp(1, byte - 127);
  case ElementType::F16:
    return decodeFloat(load<uint16_t>(address), 5, 10, 15);
  case ElementType::BF16:
    return decodeFloat(load<uint16_t>(address), 8, 7, 127);
  case ElementType::F32:
  case ElementType::C64:
    return load<float>(address);
  case ElementType::F64:
  case ElementType::C128:
    break;
  }
  return load<double>(address);
}

bool isComplex(ElementType element) {
  return element == ElementType::C64 || element == ElementType::C128;
}

std::string formatElement(ElementType element, const std::byte *address) {
  double value = decode(element, address);
  if (element == ElementType::Bool)
    return value != 0 ? "true" : "false";
  if (element == ElementType::I64)
    return concat(load<int64_t>(address));
  if (element == ElementType::U64)
    return concat(load<uint64_t>(address));
  if (element == ElementType::I32 || element == ElementType::U32)
    return concat(static_cast<int64_t>(value));
  if (!isComplex(element))
    return formatReal(value);
  double imaginary = decode(element, address + io::elementBytes(element) / 2);
  return formatReal(value) + formatReal(imaginary, /*withSign=*/true) + "j";
}

std::string summarize(const io::TensorType &type,
                      std::span<const std::byte> bytes) {
  constexpr size_t kMostShown = 8;
  size_t step = io::elementBytes(type.element), count = bytes.size() / step;
  std::string text = type.str() + " =";
  for (size_t i = 0; i < std::min(count, kMostShown); ++i)
    text += " " + formatElement(type.element, &bytes[i * step]);
  if (count > kMostShown)
    text += " ...";
  if (count > kMostShown && !isComplex(type.element))
    text += "\n  " + formatStatistics(type.element, bytes);
  return text;
}

} // namespace weir::run
