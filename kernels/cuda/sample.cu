// Sampling and log-probabilities, as kernels/sampling.h defines them. One block handles one output
// row. Nothing is sorted: each maximum, sum or histogram is one pass over the row, in a fixed
// order.
#include "kernels/cuda/common.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;

struct Shared {
  uint64_t ranks[kThreads / kWarpSize];
  float sums[kThreads / kWarpSize];
  uint32_t digit_counts[kDigits];
};

// An integer that sorts in the same order as `value`.
__device__ uint32_t SortKeyOf(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // -0 equals 0.
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

// A key that is larger for a larger value and, among equal values, for a lower token id. Never 0.
__device__ uint64_t RankOf(float value, int token) {
  return uint64_t{SortKeyOf(value)} << 32 | ~static_cast<uint32_t>(token);
}

__device__ int TokenOfRank(uint64_t rank) { return static_cast<int>(~rank); }

// -log(-log(u)). Near 1, log(u) is computed from u - 1, which a float holds precisely.
__device__ float GumbelNoise(uint64_t seed, int position, int token) {
  const double u = UniformNoise(seed, position, token);
  return -logf(u < 0.5 ? -logf(static_cast<float>(u)) : -log1pf(static_cast<float>(u - 1)));
}

// The logit of a token that a mask drops: minus infinity, which is below every finite logit.
constexpr uint32_t kDroppedBits = 0xff800000;
constexpr uint32_t kMinFiniteKey = ~kDroppedBits + 1;

// A row of logits. All the block's threads must call each method together.
struct Logits {
  const float* values;
  int count;

  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    constexpr int kBatch = 8;  // Loads in flight for each thread.
    for (int first = threadIdx.x; first < count; first += kBatch * kThreads) {
      float batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = values[min(first + i * kThreads, count - 1)];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kThreads < count) visit(batch[i], first + i * kThreads);
      }
    }
  }

  template <typename Rank>
  __device__ uint64_t Largest(Rank rank) const {
    uint64_t best = 0;
    ForEach([&](float logit, int token) { best = Max()(best, rank(logit, token)); });
    return BlockReduce<kThreads>(best, Max(), SharedMemory<Shared>()->ranks);
  }

  template <typename Term>
  __device__ float Sum(Term term) const {
    float sum = 0;
    ForEach([&](float logit, int) { sum += term(logit); });
    return BlockReduce<kThreads>(sum, Plus(), SharedMemory<Shared>()->sums);
  }

  // The token with the largest logit, or kNotFinite.
  __device__ int Argmax() const {
    constexpr uint64_t kAboveAll = ~uint64_t{0};
    const uint64_t best = Largest(
        [](float logit, int token) { return isfinite(logit) ? RankOf(logit, token) : kAboveAll; });
    return best == kAboveAll ? SampledToken::kNotFinite : TokenOfRank(best);
  }

  // Like Argmax, but ignores the tokens that a mask dropped.
  __device__ int ArgmaxOfAllowed() const {
    const uint64_t best = Largest([](float logit, int token) { return RankOf(logit, token); });
    return best >> 32 < kMinFiniteKey ? SampledToken::kNotFinite : TokenOfRank(best);
  }

  // The sort key of the k-th largest logit, by radix selection.
  __device__ uint32_t KthLargest(uint32_t k) const {
    Shared& shared = *SharedMemory<Shared>();
    uint32_t known = 0;
    for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
      if (threadIdx.x < kDigits) shared.digit_counts[threadIdx.x] = 0;
      __syncthreads();
      ForEach([&](float logit, int) {
        const uint32_t digit = (SortKeyOf(logit) ^ known) >> shift;
        if (digit < kDigits) atomicAdd(&shared.digit_counts[digit], 1U);
      });
      __syncthreads();
      // High half: the k-th largest key's digit. Low half: that key's rank among the keys with this
      // digit.
      uint64_t found = 0;
      if (threadIdx.x < kDigits) {
        uint32_t above = 0;
        for (int d = threadIdx.x + 1; d < kDigits; ++d) above += shared.digit_counts[d];
        if (above < k && k <= above + shared.digit_counts[threadIdx.x]) {
          found = uint64_t{threadIdx.x} << 32 | (k - above);
        }
      }
      found = BlockReduce<kThreads>(found, Max(), shared.ranks);
      known |= static_cast<uint32_t>(found >> 32) << shift;
      k = static_cast<uint32_t>(found);
    }
    return known;
  }
};

// Writes the `top` likeliest tokens to `sample`. Returns log(sum(exp(logit - largest))), which
// turns logits into log-probabilities.
__device__ float ReportLikeliest(const Logits& logits, int likeliest, int top,
                                 SampledToken& sample) {
  const float largest = logits.values[likeliest];
  const float log_sum = logf(logits.Sum([&](float logit) { return expf(logit - largest); }));
  int token = likeliest;
  for (int i = 0; i < min(top, logits.count); ++i) {
    if (i > 0) {
      const uint64_t previous = RankOf(logits.values[token], token);
      token = TokenOfRank(logits.Largest([&](float logit, int other) {
        return RankOf(logit, other) < previous ? RankOf(logit, other) : 0;
      }));
    }
    if (threadIdx.x == 0) sample.top[i] = {token, logits.values[token] - largest - log_sum};
  }
  return log_sum;
}

__device__ void ApplyBiases(const DeviceStep& step, const StepOutput& output, float* logits) {
  for (int i = threadIdx.x; i < output.bias_count; i += kThreads) {
    const auto [token, bias] = step[step.biases][output.first_bias + i];
    logits[token] = AddBias(logits[token], bias);
  }
  __syncthreads();
}

__device__ void ApplyPenalties(const DeviceStep& step, const StepOutput& output, int vocabulary,
                               float* logits) {
  // If the row's token was sampled by the previous step, the host had not seen it when it counted
  // the tokens, so it is counted here.
  const StepRow& row = step[step.rows][output.row];
  const int uncounted = row.token < 0 ? step.TokenOf(row) : -1;
  uint64_t earlier = 0;  // How often that token came before.
  for (int i = threadIdx.x; i < output.seen_count; i += kThreads) {
    const auto [token, output_count] = step[step.seen][output.first_seen + i];
    if (token == uncounted) {
      earlier = output_count;
    } else if (token < vocabulary) {
      logits[token] = Penalize(logits[token], output_count, output.settings);
    }
  }
  earlier = BlockReduce<kThreads>(earlier, Max(), SharedMemory<Shared>()->ranks);
  if (threadIdx.x == 0 && uncounted >= 0) {
    logits[uncounted] = Penalize(logits[uncounted], static_cast<int>(earlier) + 1, output.settings);
  }
  __syncthreads();
}

__device__ void ApplyMask(const uint32_t* mask, int vocabulary, float* logits) {
  for (int token = threadIdx.x; token < vocabulary; token += kThreads) {
    if (!MaskAllows(mask, token)) logits[token] = __uint_as_float(kDroppedBits);
  }
  __syncthreads();
}

// Returns the row after its biases, penalties and mask, stored in `scratch`.
__device__ Logits Adjust(const Logits& raw, const DeviceStep& step, const StepOutput& output,
                         float* scratch) {
  raw.ForEach([&](float logit, int token) { scratch[token] = logit; });
  __syncthreads();
  ApplyBiases(step, output, scratch);
  if (output.settings.has_penalties()) ApplyPenalties(step, output, raw.count, scratch);
  if (output.first_mask_word != kNoMask) {
    ApplyMask(step[step.masks] + output.first_mask_word, raw.count, scratch);
  }
  return {scratch, raw.count};
}

// Samples a token by the Gumbel-max trick, under top_k, min_p and top_p.
__device__ int Draw(const Logits& logits, int likeliest, const SamplingSettings& settings,
                    int position) {
  const float largest = logits.values[likeliest];
  const auto z = [&](float logit) { return (logit - largest) / settings.temperature; };
  const bool has_top_k = settings.top_k > 0 && settings.top_k < logits.count;
  uint32_t floor = has_top_k ? logits.KthLargest(settings.top_k) : 0;
  if (floor < kMinFiniteKey) floor = kMinFiniteKey;
  const auto kept = [&](float logit) {
    return SortKeyOf(logit) >= floor && (settings.min_p == 0 || expf(z(logit)) >= settings.min_p);
  };
  const auto kept_mass = [&] {
    return logits.Sum([&](float logit) { return kept(logit) ? expf(z(logit)) : 0.0F; });
  };
  const float nucleus = settings.top_p < 1 ? settings.top_p * kept_mass() : 0;

  // top_p is checked only for the winning token. If the winner is outside the nucleus, so is every
  // token that is no likelier, and the draw is repeated without them.
  while (true) {
    const int winner = TokenOfRank(logits.Largest([&](float logit, int token) -> uint64_t {
      if (!kept(logit)) return 0;
      return RankOf(z(logit) + GumbelNoise(settings.seed, position, token), token);
    }));
    if (settings.top_p >= 1 || logits.values[winner] == largest) return winner;
    floor = SortKeyOf(logits.values[winner]) + 1;
    if (kept_mass() < nucleus) return winner;
  }
}

__device__ int Choose(Logits logits, int likeliest, const DeviceStep& step,
                      const StepOutput& output, float* scratch) {
  if (output.given_token != kNotGiven) return output.given_token;
  const SamplingSettings settings = output.settings;
  if (output.bias_count > 0 || settings.has_penalties() || output.first_mask_word != kNoMask) {
    logits = Adjust(logits, step, output, scratch);
    likeliest = logits.ArgmaxOfAllowed();
  }
  if (settings.temperature == 0 || likeliest == SampledToken::kNotFinite) return likeliest;
  return Draw(logits, likeliest, settings, step[step.rows][output.row].position);
}

__global__ void __launch_bounds__(kThreads) SampleKernel(const __grid_constant__ SampleArgs args) {
  WaitForPreviousKernel();
  const DeviceStep& step = *args.step;
  const int index = blockIdx.x;
  if (index >= step.outputs.count || step.samples == nullptr) return;
  const StepOutput& output = step[step.outputs][index];
  const int top = output.settings.top_logprobs;
  SampledToken& sample = step.samples[index];

  const Logits raw = {args.logits + int64_t{index} * args.width, args.vocabulary};
  const int likeliest = raw.Argmax();
  if (threadIdx.x == 0) sample = {likeliest};
  if (likeliest == SampledToken::kNotFinite) return;
  const float log_sum = top >= 0 ? ReportLikeliest(raw, likeliest, top, sample) : 0;

  const int token =
      Choose(raw, likeliest, step, output, args.adjusted + int64_t{index} * args.vocabulary);
  if (threadIdx.x != 0) return;
  sample.token = token;
  if (top >= 0 && token != SampledToken::kNotFinite) {
    sample.logprob = raw.values[token] - raw.values[likeliest] - log_sum;
  }
}

}  // namespace

cudaError_t Sample(const Queue& queue, const SampleArgs& args) {
  return Launch(queue, SampleKernel, dim3(args.max_rows), kThreads, sizeof(Shared), args);
}

}  // namespace reprise::cuda
