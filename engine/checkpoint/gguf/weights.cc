#include "engine/checkpoint/gguf/weights.h"

#include <span>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"

namespace reprise::gguf {
namespace {

// RoPE rotates values i and i + head_size / 2 of a head together. The file stores the two at
// indices 2i and 2i + 1.
int64_t InterleavedIndex(int64_t index, int head_size) {
  const int64_t half = head_size / 2;
  const int64_t in_head = index % head_size;
  return index - in_head + in_head % half * 2 + in_head / half;
}

WeightSource DeinterleavedRows(const WeightSource& matrix, int head_size) {
  const auto read = [=](int64_t first_row, int64_t rows, std::byte* out) {
    for (int64_t row = 0; row < rows; ++row) {
      RETURN_IF_ERROR(matrix.read(InterleavedIndex(first_row + row, head_size), 1,
                                  out + row * matrix.row_bytes()));
    }
    return absl::OkStatus();
  };
  return {matrix.shape, matrix.encoding, read};
}

WeightSource DeinterleavedValues(const WeightSource& bias, int head_size) {
  const auto read = [=](int64_t /*first_row*/, int64_t rows, std::byte* out) {
    if (rows == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<float> stored, ReadValues(bias));
    std::vector<float> values(stored.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = stored[InterleavedIndex(i, head_size)];
    Encode(Encoding::kF32, values, out);
    return absl::OkStatus();
  };
  return {bias.shape, Encoding::kF32, read};
}

}  // namespace

absl::StatusOr<std::vector<float>> ReadValues(const WeightSource& vector) {
  std::vector<std::byte> bytes(vector.row_bytes());
  RETURN_IF_ERROR(vector.read(0, 1, bytes.data()));
  std::vector<float> values(vector.shape.width);
  Decode(vector.encoding, bytes.data(), values);
  return values;
}

std::string StoredName(const GgufFormat& format, const std::string& name) {
  const std::string renamed = absl::StrReplaceAll(name, format.module_names);
  return absl::StrReplaceAll(renamed, {{"model.embed_tokens", "token_embd"},
                                       {"model.norm", "output_norm"},
                                       {"lm_head", "output"},
                                       {"model.layers.", kLayerPrefix},
                                       {"input_layernorm", "attn_norm"},
                                       {"self_attn.q_proj", "attn_q"},
                                       {"self_attn.k_proj", "attn_k"},
                                       {"self_attn.v_proj", "attn_v"},
                                       {"self_attn.o_proj", "attn_output"},
                                       {"post_attention_layernorm", "ffn_norm"},
                                       {"mlp.gate_proj", "ffn_gate"},
                                       {"mlp.up_proj", "ffn_up"},
                                       {"mlp.down_proj", "ffn_down"}});
}

absl::StatusOr<WeightSource> FindWeight(const ExpertTensors& tensors, const GgufFormat& format,
                                        int head_size, const std::string& name, Shape shape) {
  ASSIGN_OR_RETURN(WeightSource source, tensors.Find(StoredName(format, name), shape));
  if (!format.interleaves_rope_pairs) return source;
  if (name.ends_with("q_proj.weight") || name.ends_with("k_proj.weight")) {
    return DeinterleavedRows(source, head_size);
  }
  if (name.ends_with("q_proj.bias") || name.ends_with("k_proj.bias")) {
    return DeinterleavedValues(source, head_size);
  }
  return source;
}

std::vector<ExpertNames> ExpertSpellings() {
  constexpr char kRouter[] = "ffn_gate_inp.weight";
  return {{kRouter, "ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
          {kRouter, "ffn_gate_up_exps.weight", "ffn_gate_up_exps.weight", "ffn_down_exps.weight"},
          {kRouter, "ffn_gate.#.weight", "ffn_up.#.weight", "ffn_down.#.weight"}};
}

}  // namespace reprise::gguf
