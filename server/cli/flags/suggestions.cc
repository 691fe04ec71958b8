#include "server/cli/flags/suggestions.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

// A flag of vLLM or llama-server. It has a counterpart here, a remark, or both.
struct ForeignFlag {
  const char* name;
  const char* counterpart;
  const char* remark = "";
};

constexpr char kNoParser[] = "formats are learned from the chat template";
constexpr char kOneDevice[] = "a process serves on one device; run a replica for each card";

constexpr ForeignFlag kForeignFlags[] = {
    {"--alias", "--served-model-name"},
    {"--allowed-origins", "--allow-origin"},
    {"--api-key", "--api-key-file", "keys stay off the command line"},
    {"--batch-size", "--max-batch-tokens"},
    {"--cache-type-k", "--kv-cache-type"},
    {"--cache-type-v", "--kv-cache-type"},
    {"--chat-template-file", "--chat-template"},
    {"--ctx-size", "--max-context"},
    {"--data-parallel-size", "", kOneDevice},
    {"--disable-log-requests", "--log-level"},
    {"--download-dir", "", "set HF_HUB_CACHE"},
    {"--dtype", "--quantize", "without it, weights stay as stored"},
    {"--embeddings", "", "a model with sentence-transformers' files gives them"},
    {"--enable-auto-tool-choice", "", "tools are always on"},
    {"--enable-chunked-prefill", "", "prompts are always run in chunks"},
    {"--enable-lora", "--lora"},
    {"--enable-prefix-caching", "", "the prefix cache is on by default"},
    {"--enforce-eager", "--eager"},
    {"--gpu-memory-utilization", "--kv-cache-tokens",
     "by default the KV cache is sized from free memory"},
    {"--hf-repo", "--model"},
    {"--hf-token", "", "set HF_TOKEN"},
    {"--host", "--http-listen", "it takes HOST:PORT"},
    {"--jinja", "", "the model's chat template is always used"},
    {"--kv-cache-dtype", "--kv-cache-type"},
    {"--lora-modules", "--lora"},
    {"--max-model-len", "--max-context"},
    {"--max-num-batched-tokens", "--max-batch-tokens"},
    {"--max-num-seqs", "--max-sequences"},
    {"--model-draft", "--draft-model"},
    {"--n-gpu-layers", "--backend", "all layers run on one device"},
    {"--no-enable-prefix-caching", "--no-prefix-cache"},
    {"--parallel", "--max-sequences"},
    {"--pipeline-parallel-size", "", kOneDevice},
    {"--port", "--http-listen", "it takes HOST:PORT"},
    {"--quantization", "--quantize", "a quantised checkpoint needs no flag"},
    {"--reasoning-parser", "", kNoParser},
    {"--speculative-config", "--draft-model", "an MTP layer is used by default"},
    {"--ssl-ca-certs", "--tls-client-ca"},
    {"--ssl-certfile", "--tls-cert"},
    {"--ssl-keyfile", "--tls-key"},
    {"--tensor-parallel-size", "", kOneDevice},
    {"--tool-call-parser", "", kNoParser},
    {"--trust-remote-code", "", "no code of a model's is ever run"},
    {"--uvicorn-log-level", "--log-level"},
};

constexpr int kChangeCost = 4;

// The edit distance from `from` to `to`. Inserting a letter costs `add_cost`, and deleting or
// replacing one costs kChangeCost.
int EditCost(std::string_view from, std::string_view to, int add_cost) {
  std::vector<int> row(to.size() + 1);
  for (size_t j = 1; j <= to.size(); ++j) row[j] = row[j - 1] + add_cost;
  for (const char letter : from) {
    int diagonal = std::exchange(row[0], row[0] + kChangeCost);
    for (size_t j = 1; j <= to.size(); ++j) {
      const int replaced = diagonal + (letter == to[j - 1] ? 0 : kChangeCost);
      diagonal =
          std::exchange(row[j], std::min({replaced, row[j] + kChangeCost, row[j - 1] + add_cost}));
    }
  }
  return row.back();
}

}  // namespace

// People leave out words more often than they add any, so letters that are missing cost little.
std::string Nearest(std::string_view name, const std::vector<std::string>& known) {
  return *std::ranges::min_element(
      known, {}, [&](const std::string& other) { return EditCost(name, other, 1); });
}

bool IsTypoOf(std::string_view name, std::string_view meant) {
  return EditCost(name, meant, kChangeCost) <= 2 * kChangeCost;
}

std::string AdviceForFlag(const std::string& flag, const std::vector<std::string>& known) {
  std::string name = flag;
  std::ranges::replace(name, '_', '-');  // vLLM takes either.
  for (const auto& [foreign, counterpart, remark] : kForeignFlags) {
    if (name != foreign) continue;
    if (*counterpart == 0) return Cat("leave it out: ", remark);
    if (std::ranges::count(known, counterpart) == 0) break;
    return Cat("use ", counterpart, *remark == 0 ? "" : ": ", remark);
  }
  return "the nearest is " + Nearest(name, known);
}

}  // namespace reprise
