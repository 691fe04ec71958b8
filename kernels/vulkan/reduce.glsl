// Sums and maxima over threads. Terms are paired with their neighbours, then pairs with pairs, and
// so on. That tree is the same whichever of its levels lie within a subgroup, so a result depends
// only on the number of threads, which must be a power of 2.

const uint kSubgroups = gl_WorkGroupSize.x / kLanes;
shared float subgroup_results[kSubgroups];

float Reduce(bool is_maximum, float a, float b) { return is_maximum ? max(a, b) : Plus(a, b); }

// Over each `threads` neighbours, which must be at most kLanes. All of them get the result.
float ReduceNeighbours(bool is_maximum, float term, uint threads) {
  [[unroll]] for (uint distance = 1; distance < threads; distance *= 2) {
    term = Reduce(is_maximum, term, subgroupShuffleXor(term, distance));
  }
  return term;
}

// Every thread calls it, and gets the result. A maximum's terms must not be negative.
float ReduceWorkgroup(bool is_maximum, float term) {
  const float of_subgroup = ReduceNeighbours(is_maximum, term, kLanes);
  if (Thread() % kLanes == 0) subgroup_results[Thread() / kLanes] = of_subgroup;
  barrier();
  // Once eight results are left, each thread finishes the tree by itself, which needs no barrier.
  const uint kLastStride = kSubgroups > 8 ? kSubgroups / 8 : 1;
  for (uint stride = 1; stride < kLastStride; stride *= 2) {
    const uint at = 2 * stride * Thread();
    if (at < kSubgroups) {
      subgroup_results[at] =
          Reduce(is_maximum, subgroup_results[at], subgroup_results[at + stride]);
    }
    barrier();
  }
  float last[8];
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    last[i] = i < kSubgroups ? subgroup_results[i * kLastStride] : 0;
  }
  barrier();
  [[unroll]] for (uint pairs = 4; pairs > 0; pairs /= 2) {
    [[unroll]] for (uint i = 0; i < pairs; ++i) {
      last[i] = Reduce(is_maximum, last[2 * i], last[2 * i + 1]);
    }
  }
  return last[0];
}

float WorkgroupSum(float term) { return ReduceWorkgroup(false, term); }
float WorkgroupMaximum(float term) { return ReduceWorkgroup(true, term); }
