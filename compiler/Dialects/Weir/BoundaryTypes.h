//===- BoundaryTypes.h - Tensors as callers and files see them ------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "runtime/io/TensorType.h"

namespace weir {

/// On a function's argument or result, or on a weight: the complex type that it
/// has for the user. Inside, the same bytes are a real tensor whose last
/// dimension holds the two parts.
inline constexpr StringLiteral kTypeAttr = "weir.type";

/// The runtime's name for an element type, if Weir supports it.
std::optional<io::ElementType> getRuntimeElementType(Type elementType);

/// `type` must have a supported element type.
io::TensorType getRuntimeType(RankedTensorType type);

} // namespace weir
