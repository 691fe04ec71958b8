// The fingerprint is a hash of everything, apart from the request, that decides the bits of an
// answer. Engines with equal fingerprints give equal answers to the same seeded request.
#pragma once

#include <cstdint>
#include <string>

#include "engine/backend/backend.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// Covers this build, the model's settings, tokenizer and templates, a WeightHasher's digest, the
// context length at which answers are cut, and a back end's `numerics` and type of KV cache.
// Returns an empty string if `numerics` is empty, because the back end's results are then not
// reproducible.
std::string Fingerprint(const Checkpoint& checkpoint, uint64_t weights_digest, int context,
                        const BackendInfo& backend);

// For answers with an adapter, from the fingerprint of those without. Other adapters do not count.
std::string FingerprintWithAdapter(const std::string& base, uint64_t adapter_digest);

}  // namespace reprise
