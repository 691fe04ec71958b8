#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

namespace reprise::cpu {
namespace {

using Tokens = std::span<int32_t>;

// A row, which is not empty, cut into pieces that threads can share.
class Pieces {
 public:
  static constexpr int kMost = 256;
  template <typename Result>
  using Results = std::array<Result, kMost>;

  Pieces(int64_t size, ForEachIndex for_each)
      : size_(size), piece_size_(RoundUp(CeilDiv(size, kMost), 128)), for_each_(for_each) {}

  int64_t count() const { return CeilDiv(size_, piece_size_); }
  Range operator[](int64_t piece) const { return PieceOf(size_, piece_size_, piece); }

  // The first count() results are those of each piece.
  template <typename Compute>
  auto Map(Compute compute) const {
    Results<decltype(compute(Range{}))> results = {};
    for_each_(count(), [&](int64_t piece) { results[piece] = compute((*this)[piece]); });
    return results;
  }

 private:
  int64_t size_, piece_size_;
  ForEachIndex for_each_;
};

// A row of logits, and the scratch to sample from it. A token's weight is exp((logit -
// largest) / temperature). Weights and returned Tokens live in the scratch, so the next call
// overwrites them. If the row has only part of the vocabulary, `ids` lists those token ids in
// rising order, and a "token" inside this class is an index into `values` and `ids`.
class Logits {
 public:
  Logits(const Kernels& kernels, ForEachIndex for_each, std::span<const float> values,
         float* scratch, const int32_t* ids = nullptr)
      : kernels_(kernels),
        for_each_(for_each),
        values_(values.data()),
        ids_(ids),
        size_(std::ssize(values)),
        pieces_(size_, for_each),
        maxima_(pieces_.Map(
            [&](Range piece) { return kernels.largest(values_ + piece.first, piece.count); })),
        largest_(maxima_[0]),
        weights_(scratch),
        tokens_(reinterpret_cast<int32_t*>(scratch + size_)) {
    for (const float piece_max : std::span(maxima_).first(pieces_.count())) {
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
    const Tokens top = Top(top_count);
    std::partial_sort(top.begin(), top.begin() + top_count, top.end(), [&](int32_t a, int32_t b) {
      return values_[a] != values_[b] ? values_[a] > values_[b] : a < b;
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
    return std::accumulate(sums.begin(), sums.begin() + pieces_.count(), 0.0);
  }

  double WeightOf(Tokens tokens) const {
    double total = 0;
    for (const int32_t token : tokens) total += weights_[token];
    return total;
  }

  Tokens AtLeast(const float* keys, float floor) {
    const auto counts = pieces_.Map(
        [&](Range piece) { return kernels_.select(keys, piece, floor, tokens_ + piece.first); });
    int32_t* end = tokens_;
    for (int64_t piece = 0; piece < pieces_.count(); ++piece) {
      const int32_t* found = tokens_ + pieces_[piece].first;
      if (found != end) std::copy_n(found, counts[piece], end);
      end += counts[piece];
    }
    return {tokens_, end};
  }

  // Moves the `count` likeliest of `tokens` to the front, and returns the lowest of their logits.
  float PartitionAt(Tokens tokens, int64_t count) const {
    std::nth_element(tokens.begin(), tokens.begin() + count - 1, tokens.end(),
                     [&](int32_t a, int32_t b) { return values_[a] > values_[b]; });
    return values_[tokens[count - 1]];
  }

  template <typename Predicate>
  static Tokens Keep(Tokens tokens, Predicate keep) {
    return {tokens.begin(), std::partition(tokens.begin(), tokens.end(), keep)};
  }

  // A logit that at least `count` tokens reach, and few more.
  float FloorOfTop(int64_t count) {
    if (count > pieces_.count()) {
      const Tokens some = {tokens_, static_cast<size_t>(std::min(size_, 16 * count))};
      std::iota(some.begin(), some.end(), 0);
      return PartitionAt(some, count);
    }
    auto maxima = maxima_;
    std::nth_element(maxima.begin(), maxima.begin() + count - 1, maxima.begin() + pieces_.count(),
                     std::greater());
    return maxima[count - 1];
  }

  // The top `count` tokens, and any that tie with the last.
  Tokens Top(int64_t count) {
    const Tokens tokens = AtLeast(values_, FloorOfTop(count));
    const float floor = PartitionAt(tokens, count);
    return Keep(tokens, [&](int32_t token) { return values_[token] >= floor; });
  }

  // The top_p filter: keeps the likeliest token, and each token for which the likelier ones
  // together weigh less than `mass`.
  Tokens Nucleus(Tokens tokens, double mass) const {
    // Bisects to find the last token to keep.
    Tokens run = tokens;
    while (run.size() > 1) {
      const size_t half = run.size() / 2;
      PartitionAt(run, static_cast<int64_t>(half));
      const double weight = WeightOf(run.first(half));
      if (weight < mass) {
        mass -= weight;
        run = run.subspan(half);
      } else {
        run = run.first(half);
      }
    }
    const float floor = values_[run.front()];
    return Keep(tokens, [&](int32_t token) { return values_[token] >= floor; });
  }

  Tokens Candidates(const SamplingSettings& settings) {
    double total = Weigh(settings.temperature);
    const float min_weight = std::max(settings.min_p, kHopelessWeight);
    const bool has_top_p = settings.top_p < 1;
    Tokens tokens;
    if (settings.top_k > 0 && settings.top_k < size_) {
      tokens = Keep(Top(settings.top_k), [&](int32_t t) { return weights_[t] >= min_weight; });
      total = WeightOf(tokens);
    } else if (has_top_p && settings.min_p == 0) {
      // All the tokens below this weight together weigh less than what top_p drops anyway.
      tokens = AtLeast(weights_, static_cast<float>((1 - settings.top_p) * total / size_ / 2));
    } else {
      tokens = AtLeast(weights_, min_weight);
      if (has_top_p) total = WeightOf(tokens);
    }
    return has_top_p ? Nucleus(tokens, settings.top_p * total) : tokens;
  }

  struct Contender {
    double score;
    int32_t token;

    bool Beats(const Contender& other) const {
      return score > other.score || (score == other.score && token < other.token);
    }
  };

  int32_t Draw(Tokens tokens, int32_t likeliest, const SamplingSettings& settings,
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
    const Pieces pieces(std::ssize(tokens), for_each_);
    const auto winners = pieces.Map([&](Range piece) {
      Contender best = favourite;
      // A token wins only if -log(noise) <= weight * exp(-best), and 1 - noise <= -log(noise). That
      // cheap test spares most tokens their logarithms. The margin covers the rounding of weights.
      constexpr double kMargin = 1.001;
      double reach = kMargin * std::exp(-best.score);
      for (const int32_t token : tokens.subspan(piece.first, piece.count)) {
        const double noise = noise_of(token);
        if (1 - noise > weights_[token] * reach) continue;
        const Contender next = contender(token, noise);
        if (!next.Beats(best)) continue;
        best = next;
        reach = kMargin * std::exp(-best.score);
      }
      return best;
    });
    return std::ranges::min(std::span(winners).first(pieces.count()), &Contender::Beats).token;
  }

  const Kernels& kernels_;
  ForEachIndex for_each_;
  const float* values_;
  const int32_t* ids_;
  int64_t size_;
  Pieces pieces_;
  Pieces::Results<float> maxima_;
  float largest_;
  float* weights_;   // [size_]
  int32_t* tokens_;  // [size_]
};

void ApplyPenalties(const SampleRequest& request, float* logits) {
  const auto penalize = [&](int32_t token, int32_t count) {
    logits[token] = Penalize(logits[token], count, request.settings);
  };
  int32_t newest_count = 1;
  for (const auto& [token, count] : request.seen) {
    if (token == request.newest) {
      newest_count += count;
    } else {
      penalize(token, count);
    }
  }
  if (request.newest) penalize(*request.newest, newest_count);
}

// The logits with biases and penalties applied. They are copied to `buffer` only if any apply.
std::span<const float> Adjusted(const SampleRequest& request, float* buffer) {
  if (request.biases.empty() && !request.settings.has_penalties()) return request.logits;
  std::ranges::copy(request.logits, buffer);
  for (const auto& [token, bias] : request.biases) buffer[token] = AddBias(buffer[token], bias);
  if (request.settings.has_penalties()) ApplyPenalties(request, buffer);
  return {buffer, request.logits.size()};
}

// Writes the tokens that `mask` allows to `ids`, and their logits to `kept`, which may alias
// `logits`.
std::span<const float> KeepAllowed(std::span<const float> logits, const uint32_t* mask, float* kept,
                                   int32_t* ids) {
  const auto size = static_cast<int32_t>(logits.size());
  size_t count = 0;
  for (int32_t first = 0; first < size; first += kMaskWordBits) {
    uint32_t bits = mask[first / kMaskWordBits];
    if (size - first < kMaskWordBits) bits &= (1U << (size - first)) - 1;
    for (; bits != 0; bits &= bits - 1) {
      const int32_t token = first + std::countr_zero(bits);
      ids[count] = token;
      kept[count++] = logits[token];
    }
  }
  return {kept, count};
}

// `raw` wraps request.logits, and uses the first half of `scratch`.
int32_t Choose(const Kernels& kernels, const SampleRequest& request, Logits& raw, float* scratch,
               ForEachIndex for_each) {
  if (request.given_token != kNotGiven) return request.given_token;
  float* buffer = scratch + 2 * request.logits.size();
  std::span<const float> values = Adjusted(request, buffer);
  int32_t* ids = nullptr;
  if (request.mask != nullptr) {
    ids = reinterpret_cast<int32_t*>(buffer + request.logits.size());
    values = KeepAllowed(values, request.mask, buffer, ids);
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
