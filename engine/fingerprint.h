// Names all that decides the bits of an answer: equal fingerprints promise equal answers.
#pragma once

#include <string>
#include <string_view>

namespace reprise {

// Covers this build too. Empty if `numerics` is, for the back end then promises nothing.
std::string Fingerprint(std::string_view model_identity, std::string_view numerics);

}  // namespace reprise
