#include "engine/constraint/parse_state.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace reprise {
namespace constraint {

bool Contents::IsClaimed(int32_t number) const {
  return number / 64 < std::ssize(claims) && (claims[number / 64] >> number % 64 & 1) != 0;
}

void Contents::Claim(int32_t number) {
  claims.resize(std::max<size_t>(claims.size(), number / 64 + 1));
  claims[number / 64] |= uint64_t{1} << number % 64;
}

int64_t Contents::bytes() const {
  return sizeof(*this) + claims.size() * sizeof(uint64_t) + values.bytes() + decoded.size();
}

const Contents& ParsePath::contents() const {
  static const Contents empty;
  return held != nullptr ? *held : empty;
}

}  // namespace constraint

int64_t Position::bytes() const {
  int64_t own = paths.capacity() * sizeof(paths[0]) + transcript.size();
  int64_t frames = 0;
  absl::flat_hash_set<const constraint::Contents*> counted;
  for (const constraint::ParsePath& path : paths) {
    if (path.frame != nullptr) frames = std::max(frames, path.frame->bytes);
    if (path.held != nullptr && counted.insert(path.held.get()).second) own += path.held->bytes();
  }
  return own + frames;
}

}  // namespace reprise
