#include "engine/scheduler/ngram_drafter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/sampling.h"

namespace reprise {
namespace {

constexpr int kLongestNgram = 8;
constexpr int kLongMatch = 16;  // A longer match is trusted no more than one of this length.
constexpr float kLearningRate = 1.F / 16;

// The index in hit_rates_ for a match of that length.
int HitRateIndex(int match) { return std::bit_width<unsigned>(std::min(match, kLongMatch)); }

// How many tokens before `position` equal the last ones, up to kLongMatch.
int MatchAt(std::span<const int32_t> tokens, int position) {
  const int limit = std::min(position, kLongMatch);
  int match = 0;
  while (match < limit && tokens[position - 1 - match] == tokens[tokens.size() - 1 - match])
    ++match;
  return match;
}

}  // namespace

bool NgramDrafter::CatchUp(std::span<const int32_t> tokens, int prompt_length) {
  const int end = std::min<int>(tokens.size(), read_ + kMaxTokensPerCall);
  for (; read_ < end; ++read_) {
    const bool hit = read_ > 0 && tokens[source_] == tokens[read_];
    if (read_ >= prompt_length) UpdateHitRate(hit);
    // The source advances after a miss too, which is right if one token replaced another.
    ++source_;
    match_length_ = hit ? match_length_ + 1 : 0;
    IndexLastNgrams(tokens.first(read_ + 1));
  }
  return read_ == std::ssize(tokens);
}

float NgramDrafter::Chance(int index) const {
  return hit_rates_[HitRateIndex(match_length_ + index)];
}

// A draft that runs past the last token continues with its own start.
std::vector<int32_t> NgramDrafter::Draft(std::span<const int32_t> tokens, int length) const {
  const std::span period = tokens.subspan(source_);
  std::vector<int32_t> draft(length);
  for (int i = 0; i < length; ++i) draft[i] = period[i % period.size()];
  return draft;
}

void NgramDrafter::UpdateHitRate(bool hit) {
  float& rate = hit_rates_[HitRateIndex(match_length_)];
  rate += kLearningRate * ((hit ? 1.F : 0.F) - rate);
}

// Records the n-grams that end `tokens`, and moves source_ to an earlier occurrence of one if the
// match is longer there. Matches compare real tokens, so a hash collision can only cost a guess.
void NgramDrafter::IndexLastNgrams(std::span<const int32_t> tokens) {
  const int end = static_cast<int>(tokens.size());
  uint64_t hash = 0;
  for (int length = 1; length <= std::min(end, kLongestNgram); ++length) {
    hash = MixBits(hash + tokens[end - length]);
    if (!std::has_single_bit<unsigned>(length)) continue;
    const int earlier = std::exchange(last_seen_[static_cast<uint32_t>(hash)], end);
    if (match_length_ >= kLongMatch || earlier == source_ || earlier == end) continue;
    if (const int match = MatchAt(tokens, earlier); match > match_length_) {
      source_ = earlier;
      match_length_ = match;
    }
  }
}

}  // namespace reprise
