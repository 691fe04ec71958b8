// Names all that decides the bits of an answer: equal fingerprints promise equal answers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// Covers this build, the model's settings, tokenizer and templates, a WeightHasher's digest, the
// context length at which answers are cut, and a back end's `numerics`. Empty if `numerics` is, for
// the back end then promises nothing.
std::string Fingerprint(const Checkpoint& checkpoint, uint64_t weights_digest, int context,
                        std::string_view numerics);

}  // namespace reprise
