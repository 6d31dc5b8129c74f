//===- Quantize.h - Rounds a weight to 4 or 8 bits, in blocks -------------===//
// A block is 32 neighbours along one axis, and has one scale of 16 bits:
//   element = (code - 2^(bits - 1)) * scale
// That is 4.5 or 8.5 bits for each element. Codes are packed into 32-bit words
// along the same axis, lowest bits first. The last block may be short.
// Any thread may call anything here. Errors do not name the weight.

#pragma once

#include "runtime/io/TensorType.h"

namespace weir::io {

inline constexpr int64_t kQuantizedBlock = 32;

struct BlockFormat {
  uint32_t axis, bits;
  /// F16 or BF16.
  ElementType scale;
};

/// Replaces `tensor` by its scales, or if those are given, by its words. Fails
/// unless `tensor` is of F32, F16 or BF16, and finite. Uses all cores.
Status quantize(HostTensor &tensor, BlockFormat format,
                const HostTensor *scales);

/// F16, unless the scales of `wide` need the range of BF16. Fails as `quantize`
/// would, and is several times as fast.
Result<ElementType> chooseScaleType(const HostTensor &wide, uint32_t axis,
                                    uint32_t bits);

} // namespace weir::io
