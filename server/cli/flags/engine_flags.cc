#include "server/cli/flags/engine_flags.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/backend/registry.h"
#include "server/base/allowed_cpus.h"
#include "server/base/environment.h"
#include "server/cli/flags/readers.h"

namespace reprise {
namespace {

constexpr int kMaxThreads = 1024;

std::string ReadRevision(const std::string& text) {
  if (!IsRevision(text)) Refuse("a branch, tag or commit", text);
  return text;
}

std::string ReadBackend(const std::string& text) { return ReadChoice(BackendNames(), text); }

Encoding ReadQuantize(const std::string& text) {
  const std::string choice = ReadChoice({"fp8", "q8_0", "q4_k"}, absl::AsciiStrToLower(text));
  return *std::ranges::find(kEncodings, choice, EncodingName);
}

KvCacheType ReadKvCacheType(const std::string& text) {
  const std::string choice = ReadChoice({"f16", "fp8"}, absl::AsciiStrToLower(text));
  return choice == "fp8" ? KvCacheType::kFp8 : KvCacheType::kF16;
}

void ReadAdapters(const std::string& text, std::vector<AdapterSource>& adapters) {
  for (const auto piece : absl::StrSplit(text, ',')) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(absl::StripAsciiWhitespace(piece), absl::MaxSplits('=', 1));
    if (parts.first.empty() || parts.second.empty())
      Refuse("NAME=PATH, where PATH is a PEFT folder or org/name", text);
    adapters.push_back({ReadText(parts.first), ReadPath(parts.second)});
  }
}

}  // namespace

ModelFlags DefaultModelFlags() {
  ModelFlags model = {.hub = HubOptions::FromEnvironment()};
  model.engine.model = "Qwen/Qwen3-0.6B";
  model.engine.backend_options.threads = std::min(AllowedCores(), kMaxThreads);
  model.engine.backend_options.cache_folder = CacheHome() + "/reprise";
  return model;
}

Flag AddRevision(Command command, ModelFlags& model) {
  return command.Add("--revision", "NAME", model.revision, ReadRevision,
                     "The hub's branch, tag or commit. Default: main");
}

std::vector<Flag> AddBackendFlags(Command command, ModelFlags& model, const char* model_flag) {
  EngineOptions& engine = model.engine;
  const Flag lora = command.Add(
      "--lora", "NAME=PATH,...",
      [&engine](const std::string& text) { ReadAdapters(text, engine.adapters); },
      "A PEFT folder or org/name, for requests whose model is NAME. May be repeated");
  lora.AllowRepeats();
  return {
      command.Add(
          model_flag, "MODEL", engine.model, ReadPath,
          "A Hugging Face folder, a GGUF file, org/name, org/name:Q4_K_M or random:qwen3-14b. "
          "Default: " +
              engine.model),
      AddRevision(command, model),
      lora,
      command.Add("--quantize", "fp8|q8_0|q4_k", engine.quantize, ReadQuantize,
                  "Quantise float weights while loading. Default: keep them as stored"),
      command.Add("--kv-cache-type", "f16|fp8", engine.backend_options.kv_cache_type,
                  ReadKvCacheType, "fp8 fits nearly twice the tokens, less exactly. Default: f16"),
      command.Add("--backend", "NAME", engine.backend, ReadBackend,
                  absl::StrJoin(BackendNames(), ", ") + ". Default: " + engine.backend),
      command.Add("--device", "CARD", engine.backend_options.device, ReadText,
                  "A card's index, or part of its name. Default: the best one"),
      command.Add("--threads", "N", engine.backend_options.threads,
                  ReadInteger<int, 1, kMaxThreads>, "Default: one for each core that is allowed"),
      command.AddSwitch("--fast-matmul", engine.backend_options.fast_matmul,
                        "On cuda, also try matmuls whose answers depend on the batch"),
      command.AddSwitch("--experimental-kernels", engine.backend_options.experimental_kernels,
                        "On cuda, also try kernels that have had little use on a card"),
  };
}

std::vector<Flag> AddEngineFlags(Command command, ModelFlags& model, const char* model_flag) {
  EngineOptions& engine = model.engine;
  std::vector<Flag> flags = AddBackendFlags(command, model, model_flag);
  flags.insert(
      flags.end(),
      {command.Add("--chat-template", "FILE", engine.chat_template, ReadTextFile,
                   "A Jinja template to use in place of the model's"),
       command.AddSwitch("--eager", engine.backend_options.eager,
                         "Run op by op, unfused, with no device graph"),
       command.Add("--draft-model", "MODEL", engine.draft_model, ReadPath,
                   "A small model with the same vocabulary, to guess tokens. Default: the model's "
                   "MTP layer, if any"),
       command.AddSwitch("--no-speculation", model.no_speculation,
                         "Draft no tokens. Answers are the same either way"),
       command.Add("--max-context", "N", engine.max_context, ReadCount,
                   "Tokens in one request. Default: the model's, or what the KV cache holds"),
       command.Add("--max-sequences", "N", engine.max_sequences, ReadCount,
                   "Requests in one step. Default: by back end"),
       command.Add("--max-batch-tokens", "N", engine.max_batch_tokens, ReadCount,
                   "Tokens in one step. Default: by back end"),
       command.Add("--kv-cache-tokens", "N", engine.kv_cache_tokens, ReadCount,
                   "Size of the KV cache. Default: from free memory"),
       command.Add("--recurrent-states", "N", engine.states, ReadCount,
                   "For a hybrid model's requests and prefix cache. Default: from free memory")});
  return flags;
}

}  // namespace reprise
