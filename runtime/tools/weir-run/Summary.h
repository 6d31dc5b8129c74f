//===- Summary.h - An array in a line or two, for a terminal --------------===//

#pragma once

#include "runtime/io/TensorType.h"

namespace weir::run {

/// The element at `address`, or its real part.
double decode(io::ElementType element, const std::byte *address);
bool isComplex(io::ElementType element);
std::string formatElement(io::ElementType element, const std::byte *address);

/// An array's type and first elements. If there are more, a second line gives
/// the range and mean of the real ones, and counts the NaNs.
std::string summarize(const io::TensorType &type,
                      std::span<const std::byte> bytes);

} // namespace weir::run
