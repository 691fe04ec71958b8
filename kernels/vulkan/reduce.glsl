// A sum over a workgroup whose size is a power of 2. The order of additions depends only on that
// size.

shared float terms[gl_WorkGroupSize.x];

// Every thread calls it, and gets the result.
float WorkgroupSum(float term) {
  terms[Thread()] = term;
  for (uint stride = gl_WorkGroupSize.x / 2; stride > 0; stride /= 2) {
    barrier();
    if (Thread() < stride) terms[Thread()] += terms[Thread() + stride];
  }
  barrier();
  const float sum = terms[0];
  barrier();
  return sum;
}
