#include "runtime/hal/StridedCopy.h"

#include <algorithm>
#include <cstring>

namespace weir::hal {
namespace {

using Axis = StridedCopy::Axis;

/// `Bytes` is `runBytes` where that is known, so that `memcpy` is inlined.
template <size_t Bytes>
void copyRow(const std::byte *source, std::byte *destination, Axis row,
             uint64_t runBytes) {
  for (int64_t i = 0; i < static_cast<int64_t>(row.count); ++i)
    std::memcpy(destination + i * row.to, source + i * row.from,
                Bytes ? Bytes : runBytes);
}

uint64_t findEnd(const StridedCopy &copy, uint64_t start,
                 int64_t Axis::*stride) {
  for (const Axis &axis : copy.axes)
    start += (axis.count - 1) * std::max<int64_t>(axis.*stride, 0);
  return start + copy.runBytes;
}

/// Gives one side of `copy` the strides of dense bytes.
StridedCopy makeDense(const StridedCopy &copy, uint64_t from, uint64_t to,
                      int64_t Axis::*stride) {
  StridedCopy dense{from, to, copy.runBytes};
  for (Axis axis : copy.axes) {
    axis.*stride = static_cast<int64_t>(dense.sizeBytes());
    dense.addAxis(axis);
  }
  return dense;
}

} // namespace

void StridedCopy::addAxis(Axis axis) {
  auto continues = [&](uint64_t count, uint64_t fromStride, uint64_t toStride) {
    return static_cast<uint64_t>(axis.from) == count * fromStride &&
           static_cast<uint64_t>(axis.to) == count * toStride;
  };
  if (axis.count == 0 || runBytes == 0)
    *this = {};
  else if (axis.count == 1)
    return;
  else if (axes.empty() && continues(runBytes, 1, 1))
    runBytes *= axis.count;
  else if (!axes.empty() &&
           continues(axes.back().count, axes.back().from, axes.back().to))
    axes.back().count *= axis.count;
  else
    axes.push_back(axis);
}

uint64_t StridedCopy::sizeBytes() const {
  uint64_t size = runBytes;
  for (const Axis &axis : axes)
    size *= axis.count;
  return size;
}

uint64_t StridedCopy::sourceEnd() const {
  return findEnd(*this, from, &Axis::from);
}

uint64_t StridedCopy::destinationEnd() const {
  return findEnd(*this, to, &Axis::to);
}

std::pair<uint64_t, uint64_t> StridedCopy::locate(uint64_t position) const {
  uint64_t within = position % runBytes, rest = position / runBytes;
  std::pair offsets(from + within, to + within);
  for (const Axis &axis : axes) {
    offsets.first += rest % axis.count * axis.from;
    offsets.second += rest % axis.count * axis.to;
    rest /= axis.count;
  }
  return offsets;
}

uint32_t StridedCopy::unitBytes() const {
  uint64_t bits = 16 | from | to | runBytes;
  for (const Axis &axis : axes)
    bits |= axis.from | axis.to;
  return bits & -bits;
}

std::vector<Axis> StridedCopy::getUnitAxes() const {
  uint32_t unit = unitBytes();
  std::vector<Axis> all = axes;
  all.insert(all.begin(), {runBytes / unit, unit, unit});
  return all;
}

StridedCopy StridedCopy::packTo(uint64_t offset) const {
  return makeDense(*this, from, offset, &Axis::to);
}

StridedCopy StridedCopy::unpackFrom(uint64_t offset) const {
  return makeDense(*this, offset, to, &Axis::from);
}

Command StridedCopy::toCommand(uint32_t sourceSlot,
                               uint32_t destinationSlot) const {
  Command command{Command::Kind::Copy};
  if (axes.empty()) {
    command.ranges = {{sourceSlot, from, runBytes},
                      {destinationSlot, to, runBytes}};
    return command;
  }
  command.ranges = {{sourceSlot, 0, sourceEnd()},
                    {destinationSlot, 0, destinationEnd()}};
  command.strided = std::make_shared<StridedCopy>(*this);
  return command;
}

Status StridedCopy::check(const Range &source, const Range &destination) const {
  bool isValid = sizeBytes() > 0;
  uint64_t backwards = 0;
  for (const Axis &axis : axes) {
    backwards += (axis.count - 1) * std::max<int64_t>(-axis.from, 0);
    isValid &= axis.to > 0;
  }
  if (isValid && backwards <= from && source.slot != destination.slot &&
      source.offset == 0 && sourceEnd() <= source.size &&
      destination.offset == 0 && destinationEnd() <= destination.size)
    return {};
  return makeError(ErrorCode::InvalidArgument,
                   "a strided copy is empty, or does not lie in its ranges");
}

void StridedCopy::run(const std::byte *source, std::byte *destination,
                      uint64_t begin, uint64_t end) const {
  auto *copy = runBytes == 1   ? copyRow<1>
               : runBytes == 2 ? copyRow<2>
               : runBytes == 4 ? copyRow<4>
               : runBytes == 8 ? copyRow<8>
                               : copyRow<0>;
  for (end = std::min(end, sizeBytes()); begin < end;) {
    auto [sourceAt, destinationAt] = locate(begin);
    uint64_t size = std::min(runBytes - begin % runBytes, end - begin);
    if (size < runBytes || axes.empty()) {
      std::memcpy(destination + destinationAt, source + sourceAt, size);
      begin += size;
      continue;
    }
    Axis row = axes.front();
    row.count = std::min(row.count - begin / runBytes % row.count,
                         (end - begin) / runBytes);
    copy(source + sourceAt, destination + destinationAt, row, runBytes);
    begin += row.count * runBytes;
  }
}

} // namespace weir::hal
