// Finds a row's token, which may be one that the previous step sampled.

layout(binding = 1) readonly buffer PreviousSamples { int previous_samples[]; };

const int kNotFinite = -1;

// A failed sample counts as token 0, which keeps the step that was already in flight in bounds.
int TokenOf(StepRow row) {
  return row.token >= 0 ? row.token : max(previous_samples[~row.token * kSampleWords], 0);
}
