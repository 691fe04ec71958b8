// What delta_prepare.comp and delta_recur.comp share: a sequence's run (see StateUse in
// kernels/delta_net.h), where its inputs are, and how its prepared rows lie in the workspace.
#include "kernels/vulkan/state_span.glsl"

PUSH_CONSTANTS(DeltaNetArgs)
layout(binding = 1) readonly buffer Channels { float channels[]; };
layout(binding = 2) readonly buffer Gates { float gates[]; };
layout(binding = 3) STATES_ACCESS buffer States { float states[]; };

uint ChannelCount() { return (2 * args.key_heads + args.value_heads) * kDeltaSize; }
uint GateCount() { return 2 * args.value_heads; }

// Where a row of a state's history starts in `states`.
uint HistoryStart(int state, uint row) {
  return state * args.state_floats + args.value_heads * kDeltaSize * kDeltaSize +
         row * (ChannelCount() + GateCount());
}

// One input of a run. `row` counts from the first of the kDeltaTail rows before the run, and
// `column` counts the channels and then the gates.
float InputAt(Span span, uint row, uint column) {
  const uint stored = kDeltaTail + span.replayed;
  if (row < stored) {
    return span.source == kNoState ? 0 : states[HistoryStart(span.source, row) + column];
  }
  const uint step_row = span.first_row + row - stored;
  return column < ChannelCount() ? channels[step_row * ChannelCount() + column]
                                 : gates[step_row * GateCount() + column - ChannelCount()];
}

// Where a prepared row starts in the workspace, in floats. It has its channels, and then
// kPreparedGateFloats for each value head, of which the first two are the decay and the share.
uint PreparedStart(uint run_row) {
  return run_row * (ChannelCount() + args.value_heads * kPreparedGateFloats);
}
