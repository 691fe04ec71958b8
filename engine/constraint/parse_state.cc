#include "engine/constraint/parse_state.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace reprise {
namespace constraint {

bool ContainerContents::HasSeen(int32_t number) const {
  return number / 64 < std::ssize(seen_members) &&
         (seen_members[number / 64] >> number % 64 & 1) != 0;
}

void ContainerContents::MarkSeen(int32_t number) {
  seen_members.resize(std::max<size_t>(seen_members.size(), number / 64 + 1));
  seen_members[number / 64] |= uint64_t{1} << number % 64;
}

int64_t ContainerContents::bytes() const {
  return sizeof(*this) + seen_members.size() * sizeof(uint64_t) + values.bytes() + decoded.size();
}

const ContainerContents& ParsePath::contents() const {
  static const ContainerContents empty;
  return shared_contents != nullptr ? *shared_contents : empty;
}

}  // namespace constraint

int64_t ParseState::bytes() const {
  int64_t own = paths.capacity() * sizeof(paths[0]) + transcript.size();
  int64_t frames = 0;
  absl::flat_hash_set<const constraint::ContainerContents*> counted;
  for (const constraint::ParsePath& path : paths) {
    if (path.frame != nullptr) frames = std::max(frames, path.frame->bytes);
    if (path.shared_contents != nullptr && counted.insert(path.shared_contents.get()).second)
      own += path.shared_contents->bytes();
  }
  return own + frames;
}

}  // namespace reprise
