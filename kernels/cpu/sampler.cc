#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace reprise::cpu {
namespace {

using Tokens = std::span<int32_t>;

// A row of finite logits, and the scratch to work on it. Each result lasts until the next call.
class Logits {
 public:
  Logits(const Kernels& kernels, std::span<const float> values, float largest, float* scratch)
      : kernels_(kernels),
        values_(values.data()),
        size_(std::ssize(values)),
        largest_(largest),
        weights_(scratch),
        tokens_(reinterpret_cast<int32_t*>(scratch + size_)) {}

  int32_t Choose(const SamplingSettings& settings, int32_t position) {
    const int32_t likeliest = AtLeast(values_, largest_).front();
    if (settings.temperature == 0) return likeliest;
    return Draw(Candidates(settings), likeliest, settings, position);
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
  // The noise spans less than 41, so a token this far below the likeliest never wins.
  static constexpr float kHopelessWeight = 1e-18F;

  double Weigh(float temperature) {
    return kernels_.weigh(values_, size_, largest_, temperature, weights_);
  }

  double WeightOf(Tokens tokens) const {
    double total = 0;
    for (const int32_t token : tokens) total += weights_[token];
    return total;
  }

  Tokens AtLeast(const float* keys, float floor) {
    return {tokens_, static_cast<size_t>(kernels_.select(keys, {0, size_}, floor, tokens_))};
  }

  // Moves the `count` likeliest of `tokens` to the front, and gives the last one's logit.
  float PartitionAt(Tokens tokens, int64_t count) const {
    std::nth_element(tokens.begin(), tokens.begin() + count - 1, tokens.end(),
                     [&](int32_t a, int32_t b) { return values_[a] > values_[b]; });
    return values_[tokens[count - 1]];
  }

  template <typename Predicate>
  static Tokens Keep(Tokens tokens, Predicate keep) {
    return {tokens.begin(), std::partition(tokens.begin(), tokens.end(), keep)};
  }

  // The tokens that fewer than `count` others exceed. The best so far set a floor that rises, so
  // most of the row is passed over a vector at a time.
  Tokens Top(int64_t count) {
    const int64_t run = std::max<int64_t>(count, 1024);
    float floor = -std::numeric_limits<float>::infinity();
    int64_t held = 0;
    for (int64_t first = 0; first < size_; first += run) {
      held +=
          kernels_.select(values_, {first, std::min(run, size_ - first)}, floor, tokens_ + held);
      floor = PartitionAt({tokens_, static_cast<size_t>(held)}, count);
      held = count;
    }
    return AtLeast(values_, floor);
  }

  // The likeliest token, and each one whose betters weigh less than `mass`.
  Tokens Nucleus(Tokens tokens, double mass) const {
    // Halves the run that holds the last token to be kept.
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
      // Lighter tokens than this cannot, all together, make up what top_p leaves out.
      tokens = AtLeast(weights_, static_cast<float>((1 - settings.top_p) * total / size_ / 2));
    } else {
      tokens = AtLeast(weights_, min_weight);
      total = WeightOf(tokens);
    }
    return has_top_p ? Nucleus(tokens, settings.top_p * total) : tokens;
  }

  int32_t Draw(Tokens tokens, int32_t likeliest, const SamplingSettings& settings,
               int32_t position) const {
    const auto score_of = [&](int32_t token, double noise) {
      return (double{values_[token]} - largest_) / settings.temperature -
             std::log(-std::log(noise));
    };
    int32_t winner = likeliest;
    double best = score_of(winner, UniformNoise(settings.seed, position, winner));
    // A token wins only if -log(noise) <= weight * exp(-best), and 1 - noise is smaller still. So
    // few need their logarithms. The factor covers the rounding of weights.
    constexpr double kMargin = 1.001;
    double reach = kMargin * std::exp(-best);
    for (const int32_t token : tokens) {
      const double noise = UniformNoise(settings.seed, position, token);
      if (1 - noise > weights_[token] * reach) continue;
      const double score = score_of(token, noise);
      if (score < best || (score == best && token > winner)) continue;
      winner = token;
      best = score;
      reach = kMargin * std::exp(-best);
    }
    return winner;
  }

  const Kernels& kernels_;
  const float* values_;
  int64_t size_;
  float largest_;
  float* weights_;   // [size_]
  int32_t* tokens_;  // [size_]
};

void ApplyPenalties(const SampleRequest& request, std::span<float> out) {
  std::ranges::copy(request.logits, out.begin());
  const auto penalize = [&](int32_t token, int32_t count) {
    out[token] = Penalize(request.logits[token], count, request.settings);
  };
  if (request.newest) penalize(*request.newest, 1);
  for (const auto& [token, count] : request.seen) {
    penalize(token, token == request.newest ? count + 1 : count);
  }
}

}  // namespace

SampledToken Sample(const Kernels& kernels, const SampleRequest& request, float* scratch) {
  const SamplingSettings& settings = request.settings;
  const int64_t size = std::ssize(request.logits);
  const float largest = kernels.largest(request.logits.data(), size);
  if (std::isnan(largest)) return {.token = SampledToken::kNotFinite};

  Logits logits(kernels, request.logits, largest, scratch);
  SampledToken sample;
  if (settings.has_penalties()) {
    const std::span<float> values(scratch + 2 * size, size);
    ApplyPenalties(request, values);
    Logits penalized(kernels, values, kernels.largest(values.data(), size), scratch);
    sample.token = penalized.Choose(settings, request.position);
  } else {
    sample.token = logits.Choose(settings, request.position);
  }
  if (settings.top_logprobs >= 0) logits.ReportLogprobs(settings.top_logprobs, sample);
  return sample;
}

}  // namespace reprise::cpu
