// Names all that decides the bits of an answer: equal fingerprints promise equal answers.
#pragma once

#include <string>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// Covers this build, the model with its tokenizer and template, the context length at which answers
// are cut, and a back end's `numerics`. Empty if that is, for the back end then promises nothing.
std::string Fingerprint(const Checkpoint& checkpoint, int context, std::string_view numerics);

}  // namespace reprise
