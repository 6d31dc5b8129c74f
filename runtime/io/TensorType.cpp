#include "runtime/io/TensorType.h"

#include <array>

namespace weir::io {
namespace {

struct ElementTraits {
  std::string_view name;
  uint8_t bytes;
};

/// In the order of `ElementType`.
constexpr auto kElements =
    std::to_array<ElementTraits>({{"bool", 1},       {"i4", 1},
                                  {"i8", 1},         {"i16", 2},
                                  {"i32", 4},        {"i64", 8},
                                  {"u4", 1},         {"u8", 1},
                                  {"u16", 2},        {"u32", 4},
                                  {"u64", 8},        {"f8e4m3fn", 1},
                                  {"f8e5m2", 1},     {"f16", 2},
                                  {"bf16", 2},       {"f32", 4},
                                  {"f64", 8},        {"c64", 8},
                                  {"c128", 16},      {"i2", 1},
                                  {"u2", 1},         {"f4e2m1fn", 1},
                                  {"f6e2m3fn", 1},   {"f6e3m2fn", 1},
                                  {"f8e3m4", 1},     {"f8e4m3", 1},
                                  {"f8e4m3fnuz", 1}, {"f8e4m3b11fnuz", 1},
                                  {"f8e5m2fnuz", 1}, {"f8e8m0fnu", 1}});
static_assert(kElements.size() == static_cast<size_t>(ElementType::MAX) + 1);

} // namespace

std::string_view elementName(ElementType element) {
  return kElements[static_cast<size_t>(element)].name;
}

uint64_t elementBytes(ElementType element) {
  return kElements[static_cast<size_t>(element)].bytes;
}

TensorType TensorType::from(const schema::TensorType &type) {
  return {type.element(), {type.shape()->begin(), type.shape()->end()}};
}

Result<uint64_t> TensorType::sizeBytes() const {
  if (element > ElementType::MAX)
    return makeError(ErrorCode::InvalidArgument, "unknown element type ",
                     static_cast<int>(element));
  auto size = static_cast<int64_t>(elementBytes(element));
  for (int64_t extent : shape) {
    if (extent < 0)
      return makeError(ErrorCode::InvalidArgument, str(),
                       " has a negative dimension");
    if (__builtin_mul_overflow(size, extent, &size))
      return makeError(ErrorCode::InvalidArgument, str(), " is too large");
  }
  return size;
}

std::string TensorType::str() const {
  std::string text = concat(elementName(element), "[");
  for (size_t i = 0; i < shape.size(); ++i)
    text += concat(i ? "," : "", shape[i]);
  return text + "]";
}

} // namespace weir::io
