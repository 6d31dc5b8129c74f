#include "runtime/tools/weir-run/Values.h"

#include "runtime/io/File.h"
#include "runtime/tools/weir-run/Summary.h"

#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <random>

namespace weir::run {
namespace {

using io::ElementType;

bool isInteger(ElementType element) {
  std::string_view name = io::elementName(element);
  return name == "bool" || name.starts_with("i") || name.starts_with("u");
}

/// The bits of a random real number.
uint64_t draw(ElementType element, std::mt19937_64 &random) {
  if (isInteger(element))
    return random() & 1U;
  double value = std::uniform_real_distribution(-1.0, 1.0)(random);
  auto single = std::bit_cast<uint32_t>(static_cast<float>(value));
  switch (element) {
  case ElementType::F64:
  case ElementType::C128:
    return std::bit_cast<uint64_t>(value);
  case ElementType::F32:
  case ElementType::C64:
    return single;
  case ElementType::BF16:
    return single >> 16U;
  case ElementType::F16: {
    // Scaling moves the exponent into f16's range.
    auto scaled = static_cast<float>(std::ldexp(std::abs(value), 15 - 127));
    return (value < 0 ? 0x8000U : 0U) | std::bit_cast<uint32_t>(scaled) >> 13U;
  }
  default:
    break;
  }
  // The name of a narrower float starts with its width, as in `f4e2m1fn`.
  unsigned width = io::elementName(element)[1] - '0';
  while (true) {
    auto bits = static_cast<std::byte>(random() >> (64 - width));
    if (std::abs(decode(element, &bits)) <= 1)
      return static_cast<uint64_t>(bits);
  }
}

bool agree(double found, double expected, double allowed) {
  if (!std::isfinite(expected))
    return found == expected || (std::isnan(found) && std::isnan(expected));
  return std::abs(found - expected) <= allowed;
}

bool agree(ElementType element, const std::byte *found,
           const std::byte *expected, const Tolerance &tolerance) {
  size_t size = io::elementBytes(element);
  // A double cannot tell all wide integers apart.
  if (isInteger(element))
    return size == 1 ? decode(element, found) == decode(element, expected)
                     : std::memcmp(found, expected, size) == 0;
  auto load = [&](const std::byte *address) {
    return std::complex(decode(element, address),
                        isComplex(element) ? decode(element, address + size / 2)
                                           : 0);
  };
  std::complex<double> a = load(found), b = load(expected);
  double magnitude = std::isfinite(std::abs(b)) ? std::abs(b) : 0;
  double allowed = tolerance.absolute + tolerance.relative * magnitude;
  return agree(a.real(), b.real(), allowed) &&
         agree(a.imag(), b.imag(), allowed);
}

std::string formatIndex(std::span<const int64_t> shape, size_t flat) {
  std::string text = "]";
  for (size_t axis = shape.size(); axis-- > 0; flat /= shape[axis])
    text = concat(axis ? "," : "", flat % shape[axis], text);
  return "[" + text;
}

} // namespace

Result<io::HostTensor> makeRandom(const io::TensorType &type, uint64_t seed) {
  WEIR_ASSIGN(uint64_t size, type.sizeBytes());
  std::vector<std::byte> bytes(size);
  std::mt19937_64 random(seed);
  size_t step =
      io::elementBytes(type.element) / (isComplex(type.element) ? 2 : 1);
  for (size_t offset = 0; offset < size; offset += step) {
    uint64_t bits = draw(type.element, random);
    std::memcpy(&bytes[offset], &bits, step);
  }
  WEIR_ASSIGN(auto file, io::MappedFile::copyOf(bytes));
  return io::HostTensor{type, file->bytes(), file};
}

std::string compare(std::span<const std::byte> found,
                    const io::HostTensor &expected,
                    const Tolerance &tolerance) {
  ElementType element = expected.type.element;
  size_t step = io::elementBytes(element), count = 0, first = 0;
  for (size_t offset = 0; offset < found.size(); offset += step)
    if (!agree(element, &found[offset], &expected.bytes[offset], tolerance) &&
        count++ == 0)
      first = offset;
  if (count == 0)
    return "";
  return concat(count, " of ", found.size() / step, " elements differ; at ",
                formatIndex(expected.type.shape, first / step), " found ",
                formatElement(element, &found[first]), ", expected ",
                formatElement(element, &expected.bytes[first]));
}

} // namespace weir::run
