//===- Sizes.h - The sizes that vary from call to call --------------------===//
// Every function here expects a verified module.

#pragma once

#include "runtime/io/TensorType.h"

namespace weir::vm {

using Extents = flatbuffers::Vector<flatbuffers::Offset<schema::Extent>>;

/// The length of a list that may be absent.
template <typename T>
uint32_t countOf(const flatbuffers::Vector<T> *list) {
  return list ? list->size() : 0;
}

/// Null if the axis has a fixed size.
const schema::Extent *findExtent(const Extents *extents, size_t axis);

bool isAllowed(const schema::Dimension &dimension, int64_t value);

/// Applies an op that has two operands, and saturates. Clears `isExact` on
/// overflow, and on division by zero, which gives zero.
int64_t combineSizes(schema::SizeOp op, int64_t a, int64_t b, bool &isExact);

/// The values of `function.sizes` in a call with these inputs, of which there
/// must be the right number. Fails unless the function accepts them, and every
/// port then fits its capacity. A null input is reported as such.
Result<std::vector<int64_t>>
evaluateSizes(const schema::Function &function,
              std::span<const io::TensorType *const> inputs);

/// A port's type in a call that has `sizes`.
io::TensorType getTrueType(const schema::TensorType &capacity,
                           const Extents *extents,
                           std::span<const int64_t> sizes);

/// The `live_bytes` of a transfer or a collective, and -1 for any other step.
inline int32_t findLiveBytes(const schema::Step &step) {
  return step.collective() ? step.collective()->live_bytes()
         : step.transfer() ? step.transfer()->live_bytes()
                           : -1;
}
/// How many of the `pieceBytes` in each piece of `step` a call with `sizes`
/// moves.
uint64_t getLiveBytes(const schema::Step &step, uint64_t pieceBytes,
                      std::span<const int64_t> sizes);

/// As in `f32[batch,2*n,4]`.
std::string describeType(const schema::TensorType &capacity,
                         const Extents *extents);
/// As `--dim` takes it: `1..32`, `4` or `1,8,32`.
std::string describeRange(const schema::Dimension &dimension);
/// As in `input 2 ('x') of 'main'`.
std::string describeInput(const schema::Function &function, size_t index);

/// If `status` is a lack of memory, adds which dimension of `function` to
/// narrow.
Status blameDimension(const schema::Function &function, const Status &status);

} // namespace weir::vm
