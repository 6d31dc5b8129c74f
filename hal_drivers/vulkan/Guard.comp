// A guard of the HAL. The dispatches behind it are indirect, and their grids
// follow its own entries in the binding table, which is uploaded afresh for
// each run. If the guard's byte is zero, this empties those grids. It is
// launched as one workgroup.

#version 450
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_buffer_reference : require

const int kInvocations = 64;

layout(local_size_x = kInvocations) in;
layout(buffer_reference, buffer_reference_align = 4) readonly buffer Word {
  uint value;
};
struct Grid {
  uint x, y, z, padding;
};
layout(buffer_reference, buffer_reference_align = 8) buffer Table {
  uvec2 byteAddress, gridCount;
  Grid grids[];
};
layout(push_constant) uniform Launch {
  Table table;
};

void main() {
  uvec2 address = table.byteAddress;
  uint skew = address.x % 4;
  uint word = Word(uvec2(address.x - skew, address.y)).value;
  if ((word >> 8 * skew & 0xFFu) == 0)
    for (uint i = gl_LocalInvocationID.x; i < table.gridCount.x;
         i += kInvocations)
      table.grids[i].x = 0;
}
