//===- TensorType.h - The types of tensors, their sizes and their names ---===//

#pragma once

#include "runtime/base/Status.h"
#include "runtime/schema/Module_generated.h"

#include <span>
#include <vector>

namespace weir::io {

using schema::ElementType;

/// As in `bool`, `i32`, `u8`, `bf16` or `c64`. `element` must be a valid value.
std::string_view elementName(ElementType element);
uint64_t elementBytes(ElementType element);

/// The type of a dense, row-major tensor.
struct TensorType {
  ElementType element = ElementType::F32;
  std::vector<int64_t> shape;

  static TensorType from(const schema::TensorType &type);
  bool operator==(const TensorType &) const = default;

  /// An error if the element type is unknown, a dimension is negative, or the
  /// size is 2^63 or more.
  Result<uint64_t> sizeBytes() const;
  /// As in `f32[2,3]`, or `i32[]` for a scalar.
  std::string str() const;
};

/// Little-endian elements in host memory, with no promise of alignment.
struct HostTensor {
  TensorType type;
  std::span<const std::byte> bytes;
  /// Keeps `bytes` alive.
  Ref<const class MappedFile> file;
};

} // namespace weir::io
