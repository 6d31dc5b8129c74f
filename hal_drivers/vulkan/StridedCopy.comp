// Runs a `hal::StridedCopy`, in units of 1 to 16 bytes. It is launched as
// `Copy.comp` is, with the copy's numbers after its two bindings. Units that
// are smaller than a word are put into their words atomically.

#version 450
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_buffer_reference : require

// Together, `Pipelines::kStridedUnitsPerWorkgroup`.
const uint kInvocations = 128, kUnitsEach = 4;

layout(local_size_x = kInvocations) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Word {
  uint value;
};
layout(buffer_reference, buffer_reference_align = 8) buffer Pair {
  uvec2 value;
};
layout(buffer_reference, buffer_reference_align = 16) buffer Chunk {
  uvec4 value;
};
// The first axis is that of the units in a run. Counts fit in one word.
struct Axis {
  uvec2 count, from, to;
};
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Table {
  uvec2 source, destination, unitCount, axisCount;
  Axis axes[];
};
layout(push_constant) uniform Launch {
  Table table;
  uint firstWorkgroup;
};

uvec2 advance(uvec2 address, uvec2 stride, uint steps) {
  uint high, low, carry;
  umulExtended(stride.x, steps, high, low);
  low = uaddCarry(address.x, low, carry);
  return uvec2(low, address.y + high + stride.y * steps + carry);
}

void copyUnit(uvec2 from, uvec2 to, uint bytes) {
  if (bytes == 16) {
    Chunk(to).value = Chunk(from).value;
  } else if (bytes == 8) {
    Pair(to).value = Pair(from).value;
  } else if (bytes == 4) {
    Word(to).value = Word(from).value;
  } else {
    uint mask = (1u << 8 * bytes) - 1, shift = 8 * (to.x % 4);
    uint value = Word(uvec2(from.x & ~3u, from.y)).value >> 8 * (from.x % 4);
    Word word = Word(uvec2(to.x & ~3u, to.y));
    atomicAnd(word.value, ~(mask << shift));
    atomicOr(word.value, (value & mask) << shift);
  }
}

void main() {
  uint first = (firstWorkgroup + gl_WorkGroupID.x) * kInvocations * kUnitsEach;
  for (uint i = 0; i < kUnitsEach; ++i) {
    uint rest = first + i * kInvocations + gl_LocalInvocationID.x;
    if (rest >= table.unitCount.x)
      return;
    uvec2 from = table.source, to = table.destination;
    for (uint axis = 0; axis < table.axisCount.x; ++axis) {
      uint count = table.axes[axis].count.x, index = rest % count;
      from = advance(from, table.axes[axis].from, index);
      to = advance(to, table.axes[axis].to, index);
      rest /= count;
    }
    copyUnit(from, to, table.axes[0].to.x);
  }
}
