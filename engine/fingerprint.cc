#include "engine/fingerprint.h"

#include <cstdint>

#include "absl/strings/str_format.h"
#include "engine/build_id.h"
#include "kernels/sampling.h"

namespace reprise {

std::string Fingerprint(std::string_view model_identity, std::string_view numerics) {
  if (numerics.empty()) return "";
  uint64_t hash = 0;
  for (const std::string_view part : {std::string_view(kBuildId), model_identity, numerics}) {
    hash = MixBits(hash ^ part.size());
    for (const unsigned char byte : part) hash = MixBits(hash ^ byte);
  }
  return absl::StrFormat("%016x", hash);
}

}  // namespace reprise
