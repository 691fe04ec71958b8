// A sequence's rows in the step, and what they do with states.

const int kNoState = -1;

// The RecurrentSpan of kernels/device_step.h.
struct Span {
  uint first_row;
  uint rows;
  uint first_run_row;
  int source;
  uint replayed;
  int target;
  uint logged;
  int snapshot;
  uint snapshot_rows;
};

Span SpanAt(uint index) {
  const uint at = StartOf(kStepRecurrentSpans) + index * kRecurrentSpanWords;
  return Span(step_words[at], step_words[at + 1], step_words[at + 2], step_words[at + 3],
              step_words[at + 4], step_words[at + 5], step_words[at + 6], step_words[at + 7],
              step_words[at + 8]);
}
