#include "engine/engine.h"

#include <algorithm>
#include <future>
#include <utility>

#include "engine/backend/registry.h"
#include "engine/base/status.h"
#include "engine/chat/text_codec.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/weight_hasher.h"
#include "engine/loader/fingerprint.h"
#include "engine/loader/loading.h"
#include "engine/loader/model.h"
#include "engine/runtime/loop.h"
#include "engine/runtime/preparer.h"
#include "engine/runtime/validation.h"
#include "engine/verify/verify.h"
#include "spdlog/spdlog.h"

namespace reprise {
namespace {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(Backend& backend, const Checkpoint& checkpoint,
                                                 int vocab_size, const ModelOptions& limits) {
  ASSIGN_OR_RETURN(const RecordedModel recorded, RecordModel(checkpoint, vocab_size));
  if (backend.info().is_accelerator) {
    // A model that does not fit is refused with the numbers, not by a failed allocation here.
    ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(backend, recorded, limits));
    RETURN_IF_ERROR(plan.fit);
    RETURN_IF_ERROR(WithContext(VerifyBriefly(backend, recorded),
                                Cat("the ", backend.info().name, " back end failed its check")));
  }
  return Model::Load(backend, recorded, limits);
}

// Leaves out an id that can never be sampled.
std::vector<int32_t> EosTokens(const Checkpoint& checkpoint, const TextCodec& codec) {
  std::vector<int32_t> tokens = checkpoint.generation.eos_tokens;
  if (codec.eos_token()) tokens.push_back(*codec.eos_token());
  std::erase_if(tokens, [&](int32_t token) { return token < 0 || token >= codec.vocab_size(); });
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

EngineInfo Describe(const Checkpoint& checkpoint, const TextCodec& codec,
                    const BackendInfo& backend, const Model& model, uint64_t weights_digest) {
  const SamplingSettings& defaults = checkpoint.generation.sampling;
  const MemoryUse memory = model.memory();
  return {.architecture = checkpoint.config.architecture,
          .context_length = model.limits().context,
          .vocab_size = codec.vocab_size(),
          .eos_token_ids = EosTokens(checkpoint, codec),
          .backend = backend.name,
          .device = backend.device,
          .fingerprint =
              Fingerprint(checkpoint, weights_digest, model.limits().context, backend.numerics),
          .defaults = {.temperature = defaults.temperature,
                       .top_k = defaults.top_k,
                       .top_p = defaults.top_p,
                       .min_p = defaults.min_p,
                       .repetition_penalty = defaults.repetition_penalty,
                       .presence_penalty = defaults.presence_penalty,
                       .frequency_penalty = defaults.frequency_penalty},
          .max_sequences = model.limits().sequences,
          .max_batch_tokens = model.limits().rows,
          .kv_cache_tokens = int64_t{model.pages()} * kPageTokens,
          .weight_bytes = memory.weights,
          .kv_cache_bytes = memory.kv_cache,
          .hidden_bytes = memory.hidden,
          .scratch_bytes = memory.scratch};
}

}  // namespace

// Each outlives those below it.
struct Engine::Parts {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  std::unique_ptr<TextCodec> codec;
  EngineInfo info;
  Observer no_observer;
  std::unique_ptr<Preparer> preparer;
  std::unique_ptr<Loop> loop;
};

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const EngineOptions& options) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(options.model));
  return Create(options, checkpoint, nullptr);
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const EngineOptions& options,
                                                       const Checkpoint& checkpoint,
                                                       std::unique_ptr<Backend> backend) {
  WeightHasher hasher;  // It sees the weights as they are stored, before --quantize rounds them.
  ASSIGN_OR_RETURN(const Checkpoint prepared, PrepareCheckpoint(hasher.Watch(checkpoint), options));
  // The tokenizer is read while the device starts. The head cannot be recorded without its size.
  auto codec = std::async(std::launch::async, [&prepared] { return LoadCodec(prepared); });
  if (backend == nullptr) {
    ASSIGN_OR_RETURN(backend, CreateBackend(options.backend, options.backend_options));
  }

  auto parts = std::make_unique<Parts>();
  parts->backend = std::move(backend);
  ASSIGN_OR_RETURN(parts->codec, codec.get());
  if (const absl::Status& chat = parts->codec->chat_status(); !chat.ok()) {
    spdlog::warn(Cat("only raw prompts will work: ", chat.message()));
  }
  const int vocab_size = parts->codec->vocab_size();
  const SamplingSettings& defaults = prepared.generation.sampling;
  RETURN_IF_ERROR(WithContext(ResolveSampling({}, defaults, vocab_size).status(),
                              "the model's sampling defaults"));
  ASSIGN_OR_RETURN(parts->model,
                   LoadModel(*parts->backend, prepared, vocab_size, LimitsOf(options)));

  const BackendInfo& device = parts->backend->info();
  parts->info = Describe(prepared, *parts->codec, device, *parts->model, hasher.digest());
  Observer& observer = options.observer != nullptr ? *options.observer : parts->no_observer;
  parts->preparer =
      std::make_unique<Preparer>(*parts->codec, parts->info, defaults, options, observer);
  parts->loop =
      std::make_unique<Loop>(*parts->model, options, vocab_size, device.is_accelerator, observer);
  return std::unique_ptr<Engine>(new Engine(std::move(parts)));
}

Engine::Engine(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

// While the parts are whole, because a sink may call Cancel.
Engine::~Engine() { Shutdown(); }

absl::Status Engine::Admission() const { return parts_->loop->Admission(); }

absl::StatusOr<RequestId> Engine::Generate(const Request& request, EventSink sink) {
  ASSIGN_OR_RETURN(const TokenizedRequest tokenized, Prepare(request));
  ASSIGN_OR_RETURN(const std::optional<RequestId> id,
                   Submit(tokenized, CompileEffort::kFull, std::move(sink)));
  return *id;
}

absl::StatusOr<TokenizedRequest> Engine::Prepare(Request request) const {
  ASSIGN_OR_RETURN(TokenizedRequest checked, parts_->preparer->Check(std::move(request)));
  RETURN_IF_ERROR(Admission());
  ASSIGN_OR_RETURN(checked.prompt,
                   parts_->preparer->Encode(checked.request.input, parts_->info.context_length));
  return checked;
}

absl::StatusOr<std::optional<RequestId>> Engine::Submit(const TokenizedRequest& request,
                                                        CompileEffort effort, EventSink sink) {
  ASSIGN_OR_RETURN(std::optional<Preparer::Prepared> prepared,
                   parts_->preparer->Prepare(request, effort));
  if (!prepared) return std::nullopt;
  ASSIGN_OR_RETURN(const RequestId id,
                   parts_->loop->Add(std::move(prepared->sequence),
                                     {.answer = std::move(prepared->answer),
                                      .sink = std::move(sink),
                                      .arrival = request.request.arrival,
                                      .deadline = request.request.deadline,
                                      .footprint = std::move(prepared->footprint)}));
  return id;
}

void Engine::Cancel(RequestId id) { parts_->loop->Post(id, Loop::Order::kCancel); }

void Engine::Suspend(RequestId id) { parts_->loop->Post(id, Loop::Order::kSuspend); }

void Engine::Resume(RequestId id) { parts_->loop->Post(id, Loop::Order::kResume); }

absl::StatusOr<std::vector<int32_t>> Engine::Tokenize(const Input& input) const {
  ASSIGN_OR_RETURN(Prompt prompt, parts_->preparer->Encode(input, std::nullopt));
  return std::move(prompt.tokens);
}

void Engine::Shutdown() { parts_->loop->Shutdown(); }

const EngineInfo& Engine::info() const { return parts_->info; }

EngineStats Engine::stats() const { return parts_->loop->stats(); }

absl::Status Engine::health() const { return parts_->loop->health(); }

bool Engine::has_failed() const { return parts_->loop->has_failed(); }

}  // namespace reprise
