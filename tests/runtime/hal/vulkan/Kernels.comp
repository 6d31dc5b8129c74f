// The kernels of the HAL's tests, which `HalTest.h` describes. The file is
// compiled once for each, with that one's name defined as `main`.

#version 450
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Integers {
  int at[];
};
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Table {
  Integers bindings[3];
};
layout(push_constant) uniform Launch {
  Table table;
  uint firstX, firstY, firstZ;
};

shared int scratch[256];
uvec3 i = uvec3(firstX, firstY, firstZ) + gl_WorkGroupID;

void add() {
  table.bindings[2].at[i.x] =
      table.bindings[0].at[i.x] + table.bindings[1].at[i.x];
}

void increment() { ++table.bindings[0].at[i.x]; }

void sumInScratch() {
  for (int word = 0; word < 256; ++word)
    scratch[word] = int(i.x);
  int sum = 0;
  for (int word = 0; word < 256; ++word)
    sum += scratch[word];
  table.bindings[0].at[i.x] = sum;
}

// For the Vulkan driver's own tests: adds one to a cell of a 10x10x10 cube.
void incrementCube() {
  ++table.bindings[0].at[i.x + 10 * i.y + 100 * i.z];
}
