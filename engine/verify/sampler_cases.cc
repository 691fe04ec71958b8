#include "engine/verify/sampler_cases.h"

namespace reprise::verify {
namespace {

// Returns where the items start.
template <typename T>
int32_t Append(std::vector<T>& all, const std::vector<T>& items) {
  all.insert(all.end(), items.begin(), items.end());
  return static_cast<int32_t>(all.size() - items.size());
}

// A mask that allows about half of the tokens, and never token 0.
std::vector<uint32_t> RandomMask(int vocabulary, Random& random) {
  std::vector<uint32_t> mask(MaskWords(vocabulary));
  for (uint32_t& word : mask) word = static_cast<uint32_t>(random.Bits());
  mask[0] &= ~1U;
  return mask;
}

}  // namespace

void SetSamplerCase(StepBatch& batch, size_t index, const SamplerCase& sampler_case) {
  StepBatch::Output& output = batch.outputs[index];
  output.settings = sampler_case.settings;
  output.first_seen = Append(batch.seen, sampler_case.seen);
  output.seen_count = static_cast<int32_t>(sampler_case.seen.size());
  output.first_bias = Append(batch.biases, sampler_case.biases);
  output.bias_count = static_cast<int32_t>(sampler_case.biases.size());
  output.first_mask_word =
      sampler_case.mask.empty() ? kNoMask : Append(batch.masks, sampler_case.mask);
  output.given_token = sampler_case.given_token;
}

std::vector<uint32_t> MaskOf(const std::vector<int32_t>& allowed, int vocabulary) {
  std::vector<uint32_t> mask(MaskWords(vocabulary));
  for (const int32_t token : allowed) mask[token / kMaskWordBits] |= 1U << token % kMaskWordBits;
  return mask;
}

std::vector<SamplerCase> PlainSamplerCases() {
  return {{.settings = {.top_logprobs = 5}},
          {.settings = {.seed = 1, .temperature = 0.6F, .top_k = 20, .top_p = 0.95F}},
          {.settings = {.seed = 2, .temperature = 1, .top_logprobs = 0}},
          {.settings = {.seed = 3, .temperature = 0.8F, .min_p = 0.1F}},
          {.settings = {.seed = 4, .temperature = 0.5F, .top_p = 0.5F}}};
}

std::vector<SamplerCase> SteeredSamplerCases(int vocabulary, Random& random) {
  constexpr float kDecisive = 1000;  // More than a model's logits differ by.
  const int32_t last = vocabulary - 1;
  return {{.settings = {.seed = 5, .temperature = 1, .top_k = 20, .top_p = 0.9F},
           .biases = {{0, kDecisive}},
           .mask = RandomMask(vocabulary, random)},
          {.settings = {.top_logprobs = 1}, .mask = MaskOf({last / 2, last}, vocabulary)},
          {.settings = {.repetition_penalty = 3},
           .seen = {{0, 1}},
           .biases = {{0, 2 * kDecisive}, {last, kDecisive}}},
          {.settings = {.top_logprobs = 3},
           .given_token = static_cast<int32_t>(random.Below(vocabulary))}};
}

}  // namespace reprise::verify
