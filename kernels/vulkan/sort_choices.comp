#version 450
// Sorts a step's choices by expert and cuts them into tiles, as interface.h lays them out. It is a
// counting sort by one workgroup. The atomic additions decide the order of an expert's choices,
// which changes no result: a matmul computes each of its rows alike.
#include "kernels/vulkan/common.glsl"

layout(local_size_x = kThreads) in;
PUSH_CONSTANTS(SortChoicesArgs)
layout(binding = 1) readonly buffer Routes { float routes[]; };
layout(binding = 2) writeonly buffer Sorted { uint sorted[]; };

shared uint counts[kMaxExperts];
shared uint next_places[kMaxExperts];

uint ExpertOf(uint choice) { return uint(routes[choice / args.chosen * args.chosen + choice]); }

void main() {
  const uint choices = CountOf(kStepRows) * args.chosen;
  for (uint i = Thread(); i < args.experts; i += kThreads) counts[i] = 0;
  barrier();
  for (uint i = Thread(); i < choices; i += kThreads) atomicAdd(counts[ExpertOf(i)], 1);
  barrier();
  for (uint expert = Thread(); expert < args.experts; expert += kThreads) {
    uint place = kFirstTileWord + args.max_tiles * kTileWords;
    uint tile = 0;
    for (uint earlier = 0; earlier < expert; ++earlier) {
      place += counts[earlier];
      tile += CeilDiv(counts[earlier], args.tile_rows);
    }
    next_places[expert] = place;
    for (const uint end = place + counts[expert]; place < end; place += args.tile_rows, ++tile) {
      const uint at = kFirstTileWord + tile * kTileWords;
      sorted[at] = expert;
      sorted[at + 1] = place;
      sorted[at + 2] = min(args.tile_rows, end - place);
    }
    if (expert == args.experts - 1) sorted[0] = tile;
  }
  barrier();
  for (uint i = Thread(); i < choices; i += kThreads) {
    sorted[atomicAdd(next_places[ExpertOf(i)], 1)] = i;
  }
}
