#pragma once

#include "tests/models/parity_runner.h"
#include "tests/support/backends.h"

namespace reprise {

// Prints the errors too, because the margin is worth knowing when a test passes.
ParityErrors Report(const ParityRunner& runner);

// Runs every sequence in prefill, chunked prefill, single decode and batched decode. Each way must
// agree with transformers, and all four must give the same bits.
void ExpectParity(const BackendUnderTest& backend, bool eager, const ParityCase& parity_case);

}  // namespace reprise
