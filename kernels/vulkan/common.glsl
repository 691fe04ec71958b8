// The header that every shader includes first. Outside cooperative matrices, the size of a subgroup
// changes no result.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "kernels/vulkan/interface.h"

// The size of a subgroup, if the host has fixed it and made every subgroup full. Otherwise it is 1,
// and the shader must use no subgroup operation.
layout(constant_id = 16) const uint kLanes = 1;

// The DeviceStep of kernels/device_step.h, read as 32-bit words.
layout(binding = 0) readonly buffer Step { int step_words[]; };

int CountOf(uint section) { return step_words[2 * section + 1]; }
uint StartOf(uint section) { return step_words[2 * section] / 4; }

struct StepRow {
  int token;
  int position;
  uint first_page;
  int adapter;
};

StepRow RowAt(uint row) {
  const uint at = StartOf(kStepRows) + row * kRowWords;
  return StepRow(step_words[at], step_words[at + 1], step_words[at + 2], step_words[at + 3]);
}

// Declares the shader's `args`, of one of the types in interface.h. The host's side of this block
// is PushConstants in engine/backend/vulkan/pipelines.h.
#define PUSH_CONSTANTS(Type)           \
  layout(push_constant) uniform Args { \
    uint first_workgroup;              \
    Type args;                         \
  };                                   \
  uint FirstWorkgroup() { return first_workgroup; }
uint FirstWorkgroup();

// This workgroup's linear index. A grid is one line of workgroups, wrapped along y where it exceeds
// the device's limit, so the last indices may be past the end of the work. A dispatch that is a
// slice of a larger grid starts at FirstWorkgroup().
uint Workgroup() {
  return FirstWorkgroup() + gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
}

// This thread's index in its workgroup. A subgroup's threads have consecutive indices.
uint Thread() {
  return kLanes > 1 ? gl_SubgroupID * kLanes + gl_SubgroupInvocationID : gl_LocalInvocationID.x;
}

uint CeilDiv(uint value, uint unit) { return (value + unit - 1) / unit; }

// Adds dot(a, b) to `sum`, one term at a time. `precise` forbids the driver to regroup them.
float Accumulate(float sum, vec4 a, vec4 b) {
  precise float next = fma(a.x, b.x, sum);
  next = fma(a.y, b.y, next);
  next = fma(a.z, b.z, next);
  next = fma(a.w, b.w, next);
  return next;
}

float Plus(float a, float b) {
  precise float sum = a + b;
  return sum;
}
