// Checks a model's logits against those of transformers, as GoogleTest expectations.
#pragma once

#include "tests/models/parity_runner.h"
#include "tests/support/backends.h"

namespace reprise {

// Returns runner.errors(), and prints them, because the margin is worth knowing when a test passes.
ParityErrors PrintErrors(const ParityRunner& runner);

// Runs every sequence under four schedules: prefill, chunked prefill, single decode and batched
// decode. Each must agree with transformers, and all four must give the same bits.
void ExpectParity(const BackendUnderTest& backend, bool eager, const ParityCase& parity_case);

// For large models, one fused run: a prefill for each sequence, and one decode step for them all.
void ExpectParityInOneRun(const BackendUnderTest& backend, const ParityCase& parity_case);

// Whether BackendOptions::eager makes a difference. `reference` never fuses.
inline bool HasFusedForm(const BackendUnderTest& backend) { return backend.name != "reference"; }

}  // namespace reprise
