// Writes how many lanes the workgroup's subgroups claim to have. It is not in
// `Kernels.comp`, since kernels that are linked share one workgroup size.

#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_KHR_shader_subgroup_basic : require

layout(local_size_x = 128) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Count {
  uint lanes;
};
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Table {
  Count count;
};
layout(push_constant) uniform Launch {
  Table table;
};

void main() {
  if (gl_LocalInvocationIndex == 0)
    table.count.lanes = gl_NumSubgroups * gl_SubgroupSize;
}
