#include "engine/checkpoint/identity.h"

#include <xxhash.h>
// On x86, this header makes XXH3 use the widest vectors that the processor has.
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace reprise {
namespace {

template <typename... Numbers>
std::string Exactly(Numbers... numbers) {
  return (absl::StrFormat("%a ", static_cast<double>(numbers)) + ...);
}

// Empty for a model that uses none of these.
std::string OptionalSettings(const ModelConfig& c) {
  std::string settings;
  if (c.yarn) {
    settings += "yarn " + Exactly(c.yarn->factor, c.yarn->original_context, c.yarn->beta_fast,
                                  c.yarn->beta_slow, c.yarn->truncate, c.yarn->attention_factor);
  }
  if (c.linear_rope_factor != 1) settings += "linear " + Exactly(c.linear_rope_factor);
  for (const float divisor : c.rope_divisors) settings += "divisor " + Exactly(divisor);
  if (c.sliding_window > 0) settings += "window " + Exactly(c.sliding_window);
  return settings;
}

}  // namespace

uint64_t Digest(std::string_view bytes, uint64_t digest) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest);
}

std::string IdentityOf(const Checkpoint& checkpoint, uint64_t digest) {
  const ModelConfig& c = checkpoint.config;
  const Llama3RopeScaling rope = c.rope_scaling.value_or(Llama3RopeScaling());
  const SamplingSettings& s = checkpoint.generation.sampling;
  const std::string settings =
      c.architecture +
      Exactly(c.layers, c.hidden_size, c.mlp_size, c.query_heads, c.kv_heads, c.head_size,
              c.embedding_rows, c.max_context, c.norm_epsilon, c.rope_theta, c.tied_embeddings,
              c.attention_bias, c.mlp_bias) +
      Exactly(rope.factor, rope.low_frequency_factor, rope.high_frequency_factor,
              rope.original_context) +
      OptionalSettings(c) +
      Exactly(s.temperature, s.min_p, s.top_k, s.top_p, s.repetition_penalty, s.presence_penalty,
              s.frequency_penalty) +
      absl::StrJoin(checkpoint.generation.eos_tokens, " ");
  return absl::StrFormat("%016x", Digest(settings, digest));
}

}  // namespace reprise
