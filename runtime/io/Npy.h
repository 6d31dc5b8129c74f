//===- Npy.h - NumPy's array files ----------------------------------------===//
// Any thread may call anything here. Errors name the file.

#pragma once

#include "runtime/io/TensorType.h"

namespace weir::io {

/// Reads any version, byte order and axis order. An array of another type is
/// an error that gives both. The type must be given because the format has no
/// names for bf16 and the smaller types, which are saved as `V2` and `V1`.
/// If `hasAnyShape`, only the element type must be as expected.
Result<HostTensor> readNpy(const std::string &path, const TensorType &expected,
                           bool hasAnyShape = false);

/// Writes as `writeFile` does. `bytes` must have the size of `type`.
Status writeNpy(const std::string &path, const TensorType &type,
                std::span<const std::byte> bytes);

} // namespace weir::io
