#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>
#include <utility>

namespace reprise::cpu {
namespace {

// A row of logits, and the scratch to sample from it. A token's weight is exp((logit -
// largest) / temperature). Weights and returned sets live in the scratch, so the next call
// overwrites them. If the row has only part of the vocabulary, `ids` lists those token ids in
// rising order, and a "token" inside this class is an index into `values` and `ids`.
class Logits {
 public:
  Logits(const Kernels& kernels, ForEachIndex for_each, std::span<const float> values,
         float* scratch, const int32_t* ids = nullptr)
      : kernels_(kernels),
        values_(values.data()),
        ids_(ids),
        size_(std::ssize(values)),
        pieces_(size_, for_each),
        maxima_(pieces_.Map(
            [&](Range piece) { return kernels.largest(values_ + piece.first, piece.count); })),
        largest_(maxima_[0]),
        weights_(scratch),
        tokens_(reinterpret_cast<int32_t*>(scratch + size_)) {
    for (const float piece_max : maxima_) {
      if (piece_max > largest_ || std::isnan(piece_max)) largest_ = piece_max;
    }
  }

  // The other methods need this to be true.
  bool all_finite() const { return !std::isnan(largest_); }

  int32_t Choose(const SamplingSettings& settings, int32_t position) {
    const Range piece = pieces_[std::ranges::find(maxima_, largest_) - maxima_.begin()];
    kernels_.select(values_, piece, largest_, tokens_);
    const int32_t likeliest = tokens_[0];
    if (settings.temperature == 0) return IdOf(likeliest);
    return IdOf(Draw(Candidates(settings), likeliest, settings, position));
  }

  void ReportLogprobs(int64_t top_count, SampledToken& sample) {
    const double log_total = std::log(Weigh(1));
    const auto logprob = [&](int32_t token) {
      return static_cast<float>(double{values_[token]} - largest_ - log_total);
    };
    sample.logprob = logprob(sample.token);
    top_count = std::min(top_count, size_);
    if (top_count == 0) return;
    const TokenSet likeliest = Top(top_count);
    int32_t top[kMaxTopLogprobs] = {};
    std::ranges::partial_sort_copy(std::views::join(likeliest.lists()),
                                   std::span(top).first(top_count), [&](int32_t a, int32_t b) {
                                     return values_[a] != values_[b] ? values_[a] > values_[b]
                                                                     : a < b;
                                   });
    for (int64_t i = 0; i < top_count; ++i) sample.top[i] = {top[i], logprob(top[i])};
  }

 private:
  // The Gumbel noise, -log(-log(u)), spans less than 41, so a token this light never wins.
  static constexpr float kHopelessWeight = 1e-18F;

  int32_t IdOf(int32_t token) const { return ids_ != nullptr ? ids_[token] : token; }

  double Weigh(float temperature) {
    const auto sums = pieces_.Map([&](Range piece) {
      return kernels_.weigh(values_ + piece.first, piece.count, largest_, temperature,
                            weights_ + piece.first);
    });
    return std::accumulate(sums.begin(), sums.end(), 0.0);
  }

  // write(piece, tokens) writes some of the piece's tokens, and returns how many.
  template <typename Write>
  TokenSet Gather(Write write) {
    return {pieces_.Map([&](Range piece) {
              int32_t* tokens = tokens_ + piece.first;
              return TokenSet::List(tokens, write(piece, tokens));
            }),
            pieces_.for_each()};
  }

  TokenSet AtLeast(const float* keys, float floor) {
    return Gather(
        [&](Range piece, int32_t* tokens) { return kernels_.select(keys, piece, floor, tokens); });
  }

  // Keeps the likeliest token, and each token for which the likelier ones together measure less
  // than `mass`. That is top_k if every token measures 1, and top_p if it measures its weight.
  template <typename Measure>
  TokenSet Likeliest(const TokenSet& tokens, Measure measure, double mass) const {
    const float floor = tokens.LowestWithin(values_, measure, mass);
    return tokens.Where([&](int32_t token) { return values_[token] >= floor; });
  }

  static constexpr auto kOneEach = [](int32_t /*token*/) { return 1.0; };

  // A logit that at least `count` tokens reach. For a small `count`, few more do.
  float FloorOfTop(int64_t count) {
    if (count <= pieces_.count()) {
      auto maxima = maxima_;
      std::ranges::nth_element(maxima, maxima.begin() + count - 1, std::greater());
      return maxima[count - 1];
    }
    const int64_t from_each = CeilDiv(16 * count, pieces_.count());
    const TokenSet some = Gather([&](Range piece, int32_t* tokens) {
      const int64_t taken = std::min(piece.count, from_each);
      std::iota(tokens, tokens + taken, piece.first);
      return taken;
    });
    return some.LowestWithin(values_, kOneEach, static_cast<double>(count));
  }

  // The top `count` tokens, and any that tie with the last.
  TokenSet Top(int64_t count) {
    return Likeliest(AtLeast(values_, FloorOfTop(count)), kOneEach, static_cast<double>(count));
  }

  TokenSet Candidates(const SamplingSettings& settings) {
    const double total = Weigh(settings.temperature);
    const float min_weight = std::max(settings.min_p, kHopelessWeight);
    const bool has_top_k = settings.top_k > 0 && settings.top_k < size_;
    const bool has_top_p = settings.top_p < 1;
    const auto weight_of = [&](int32_t token) { return weights_[token]; };
    if (has_top_p && !has_top_k && settings.min_p == 0) {
      // All the tokens below this weight together weigh less than what top_p drops anyway.
      const auto negligible = static_cast<float>((1 - settings.top_p) * total / size_ / 2);
      return Likeliest(AtLeast(weights_, negligible), weight_of, settings.top_p * total);
    }
    TokenSet tokens =
        has_top_k ? Top(settings.top_k).Where([&](int32_t t) { return weights_[t] >= min_weight; })
                  : AtLeast(weights_, min_weight);
    if (!has_top_p) return tokens;
    return Likeliest(tokens, weight_of, settings.top_p * tokens.Sum(weight_of));
  }

  struct Contender {
    double score;
    int32_t token;

    bool Beats(const Contender& other) const {
      return score > other.score || (score == other.score && token < other.token);
    }
  };

  int32_t Draw(const TokenSet& tokens, int32_t likeliest, const SamplingSettings& settings,
               int32_t position) const {
    const auto noise_of = [&](int32_t token) {
      return UniformNoise(settings.seed, position, IdOf(token));
    };
    const auto contender = [&](int32_t token, double noise) {
      return Contender{
          (double{values_[token]} - largest_) / settings.temperature - std::log(-std::log(noise)),
          token};
    };
    const Contender favourite = contender(likeliest, noise_of(likeliest));
    const auto winners = tokens.Map([&](TokenSet::List list) {
      Contender best = favourite;
      // A token wins only if -log(noise) <= weight * exp(-best), and 1 - noise <= -log(noise). That
      // cheap test spares most tokens their logarithms. The margin covers the rounding of weights.
      constexpr double kMargin = 1.001;
      double reach = kMargin * std::exp(-best.score);
      for (const int32_t token : list) {
        const double noise = noise_of(token);
        if (1 - noise > weights_[token] * reach) continue;
        const Contender next = contender(token, noise);
        if (!next.Beats(best)) continue;
        best = next;
        reach = kMargin * std::exp(-best.score);
      }
      return best;
    });
    return std::ranges::min(winners, &Contender::Beats).token;
  }

  const Kernels& kernels_;
  const float* values_;
  const int32_t* ids_;
  int64_t size_;
  Pieces pieces_;
  PerPiece<float> maxima_;
  float largest_;
  float* weights_;   // [size_]
  int32_t* tokens_;  // [size_]
};

void ApplyPenalties(const SampleRequest& request, float* logits, ForEachIndex for_each) {
  const auto penalize = [&](int32_t token, int32_t count) {
    logits[token] = Penalize(logits[token], count, request.settings);
  };
  // `seen` lists a token once, so at most one thread writes each logit or `newest_count`.
  int32_t newest_count = 1;
  Pieces(std::ssize(request.seen), for_each).ForEach([&](Range piece) {
    for (const auto& [token, count] : request.seen.subspan(piece.first, piece.count)) {
      if (token == request.newest) {
        newest_count += count;
      } else {
        penalize(token, count);
      }
    }
  });
  if (request.newest) penalize(*request.newest, newest_count);
}

// The logits with biases and penalties applied. They are copied to `buffer` only if any apply.
std::span<const float> Adjusted(const SampleRequest& request, float* buffer,
                                ForEachIndex for_each) {
  if (request.biases.empty() && !request.settings.has_penalties()) return request.logits;
  Pieces(std::ssize(request.logits), for_each).ForEach([&](Range piece) {
    std::copy_n(&request.logits[piece.first], piece.count, buffer + piece.first);
  });
  for (const auto& [token, bias] : request.biases) buffer[token] = AddBias(buffer[token], bias);
  if (request.settings.has_penalties()) ApplyPenalties(request, buffer, for_each);
  return {buffer, request.logits.size()};
}

// Calls visit(first token, its bits) for each word of the mask in `tokens`, which start at a word.
template <typename Visit>
void ForEachMaskWord(const uint32_t* mask, Range tokens, Visit visit) {
  for (int64_t first = tokens.first; first < tokens.end(); first += kMaskWordBits) {
    uint32_t bits = mask[first / kMaskWordBits];
    if (tokens.end() - first < kMaskWordBits) bits &= (1U << (tokens.end() - first)) - 1;
    visit(static_cast<int32_t>(first), bits);
  }
}

// Writes the tokens that `mask` allows to `ids`, and their logits to `kept`. Threads
// write while others read, so neither may overlap `logits`.
std::span<const float> KeepAllowed(std::span<const float> logits, const uint32_t* mask, float* kept,
                                   int32_t* ids, ForEachIndex for_each) {
  const Pieces pieces(std::ssize(logits), for_each);
  auto starts = pieces.Map([&](Range piece) {
    size_t count = 0;
    ForEachMaskWord(mask, piece, [&](int32_t, uint32_t bits) { count += std::popcount(bits); });
    return count;
  });
  size_t total = 0;
  for (size_t& start : starts) total += std::exchange(start, total);
  pieces.ForEach([&](Range piece) {
    size_t place = starts[pieces.IndexOf(piece)];
    ForEachMaskWord(mask, piece, [&](int32_t first, uint32_t bits) {
      for (; bits != 0; bits &= bits - 1) {
        const int32_t token = first + std::countr_zero(bits);
        ids[place] = token;
        kept[place++] = logits[token];
      }
    });
  });
  return {kept, total};
}

// `raw` wraps request.logits. Like every Logits, it uses the first half of `scratch`, and keeps
// nothing there between calls.
int32_t Choose(const Kernels& kernels, const SampleRequest& request, Logits& raw, float* scratch,
               ForEachIndex for_each) {
  if (request.given_token != kNotGiven) return request.given_token;
  const bool is_masked = request.mask != nullptr;
  float* buffer = scratch + 2 * request.logits.size();
  std::span<const float> values = Adjusted(request, is_masked ? scratch : buffer, for_each);
  int32_t* ids = nullptr;
  if (is_masked) {
    ids = reinterpret_cast<int32_t*>(buffer + request.logits.size());
    values = KeepAllowed(values, request.mask, buffer, ids, for_each);
    if (values.empty()) return SampledToken::kNotFinite;
  }
  if (values.data() != buffer) return raw.Choose(request.settings, request.position);
  Logits changed(kernels, for_each, values, scratch, ids);
  return changed.Choose(request.settings, request.position);
}

}  // namespace

SampledToken Sample(const Kernels& kernels, const SampleRequest& request, float* scratch,
                    ForEachIndex for_each) {
  Logits logits(kernels, for_each, request.logits, scratch);
  if (!logits.all_finite()) return {.token = SampledToken::kNotFinite};

  SampledToken sample{.token = Choose(kernels, request, logits, scratch, for_each)};
  if (request.settings.top_logprobs >= 0 && sample.token != SampledToken::kNotFinite) {
    logits.ReportLogprobs(request.settings.top_logprobs, sample);
  }
  return sample;
}

}  // namespace reprise::cpu
