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
#include "engine/loader/planned_models.h"
#include "engine/models/families.h"
#include "engine/runtime/loop.h"
#include "engine/runtime/preparer.h"
#include "engine/runtime/validation.h"
#include "engine/verify/verify.h"
#include "spdlog/spdlog.h"

namespace reprise {
namespace {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(Backend& backend, const PlannedModel& planned) {
  // A model that does not fit is refused with its sizes, and not by a failed allocation in the
  // check.
  RETURN_IF_ERROR(planned.plan.fit);
  if (backend.info().is_accelerator) {
    RETURN_IF_ERROR(WithContext(VerifyBriefly(backend, planned.recorded),
                                Cat("the ", backend.info().name, " back end failed its check")));
  }
  return Model::Load(backend, planned.recorded, planned.options);
}

// Null if there is none. A drafter is not verified, because no fault in it can change an answer.
absl::StatusOr<std::unique_ptr<Model>> LoadDrafter(Backend& backend, const PlannedModels& planned,
                                                   const Model& model) {
  if (const std::optional<PlannedModel>& draft = planned.draft_model) {
    // A new plan would set aside the device's reserve again, of which the model has used some.
    absl::StatusOr<std::unique_ptr<Model>> loaded =
        Model::LoadPlanned(backend, draft->recorded, draft->plan);
    RETURN_IF_ERROR(WithContext(loaded.status(), "--draft-model"));
    return loaded;
  }
  if (planned.model.recorded.drafting_layer == nullptr) return nullptr;
  return Model::LoadDraftingLayer(backend, planned.model.recorded, model);
}

// The EOS tokens of the checkpoint and of the tokenizer, sorted, without ids outside the
// vocabulary.
std::vector<int32_t> EosTokens(const Checkpoint& checkpoint, const TextCodec& codec) {
  std::vector<int32_t> tokens = checkpoint.generation.eos_tokens;
  if (codec.eos_token()) tokens.push_back(*codec.eos_token());
  std::erase_if(tokens, [&](int32_t token) { return token < 0 || token >= codec.vocab_size(); });
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

EngineInfo MakeEngineInfo(const Checkpoint& checkpoint, const TextCodec& codec,
                          const BackendInfo& backend, const Model& model, uint64_t weights_digest) {
  const SamplingSettings& defaults = checkpoint.generation.sampling;
  const MemoryUse memory = model.memory();
  return {.architecture = checkpoint.config.architecture,
          .context_length = model.limits().context,
          .vocab_size = codec.vocab_size(),
          .eos_token_ids = EosTokens(checkpoint, codec),
          .backend = backend.name,
          .device = backend.device,
          .fingerprint = Fingerprint(checkpoint, weights_digest, model.limits().context, backend),
          .defaults = {.temperature = defaults.temperature,
                       .top_k = defaults.top_k,
                       .top_p = defaults.top_p,
                       .min_p = defaults.min_p,
                       .repetition_penalty = defaults.repetition_penalty,
                       .presence_penalty = defaults.presence_penalty,
                       .frequency_penalty = defaults.frequency_penalty},
          .generates = checkpoint.generates,
          .embedding_dimensions =
              Embedder(checkpoint.embedding, model.hidden_size()).default_dimensions(),
          .max_sequences = model.limits().sequences,
          .max_batch_tokens = model.limits().rows,
          .kv_cache_tokens = int64_t{model.pages()} * kPageTokens,
          .sliding_window = model.sliding().window,
          .kv_window_tokens = int64_t{model.sliding().pages} * kPageTokens,
          .states = model.limits().states,
          .weight_bytes = memory.weights,
          .kv_cache_bytes = memory.kv_cache,
          .state_bytes = memory.states,
          .hidden_bytes = memory.hidden,
          .scratch_bytes = memory.scratch};
}

void DescribeAdaptersAndDrafter(const PlannedModels& planned, EngineInfo& info) {
  for (const Adapter& adapter : planned.adapters) {
    info.adapters.push_back(
        {adapter.name, FingerprintWithAdapter(info.fingerprint, adapter.digest)});
  }
  if (planned.draft_model) info.drafter = EngineInfo::Drafter::kDraftModel;
  if (planned.model.recorded.drafting_layer != nullptr)
    info.drafter = EngineInfo::Drafter::kDraftingLayer;
}

}  // namespace

// Each member may use those above it, which are destroyed after it.
struct Engine::Components {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  std::unique_ptr<Model> drafter;  // May be null.
  std::unique_ptr<TextCodec> codec;
  EngineInfo info;
  Observer null_observer;  // Used if the options name none.
  std::unique_ptr<Preparer> preparer;
  std::unique_ptr<Loop> loop;
};

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const EngineOptions& options) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(FamilyFormats(), options.model));
  return Create(options, checkpoint, nullptr);
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const EngineOptions& options,
                                                       const Checkpoint& checkpoint,
                                                       std::unique_ptr<Backend> backend,
                                                       const Checkpoint* draft) {
  WeightHasher hasher;  // Sees the weights as stored, before --quantize rounds them.
  ASSIGN_OR_RETURN(const Checkpoint prepared, PrepareCheckpoint(hasher.Watch(checkpoint), options));
  // The tokenizer is read while the device starts. Loading the model has to wait for it, because
  // recording the head needs the vocabulary's size.
  auto codec = std::async(std::launch::async, [&prepared] { return LoadCodec(prepared); });
  if (backend == nullptr) {
    ASSIGN_OR_RETURN(backend, CreateBackend(options.backend, options.backend_options));
  }

  auto components = std::make_unique<Components>();
  components->backend = std::move(backend);
  ASSIGN_OR_RETURN(components->codec, codec.get());
  if (const absl::Status& chat = components->codec->chat_status();
      !chat.ok() && !prepared.embedding.ok()) {
    spdlog::warn(Cat("only raw prompts will work: ", chat.message()));
  }
  const int vocab_size = components->codec->vocab_size();
  const SamplingSettings& defaults = prepared.generation.sampling;
  RETURN_IF_ERROR(WithContext(ResolveSampling({}, defaults, vocab_size).status(),
                              "the model's sampling defaults"));
  ASSIGN_OR_RETURN(const PlannedModels planned,
                   PlanModels(*components->backend, prepared, *components->codec, options, draft));
  ASSIGN_OR_RETURN(components->model, LoadModel(*components->backend, planned.model));
  ASSIGN_OR_RETURN(components->drafter,
                   LoadDrafter(*components->backend, planned, *components->model));

  const BackendInfo& device = components->backend->info();
  components->info =
      MakeEngineInfo(prepared, *components->codec, device, *components->model, hasher.digest());
  DescribeAdaptersAndDrafter(planned, components->info);
  Observer& observer = options.observer != nullptr ? *options.observer : components->null_observer;
  components->preparer = std::make_unique<Preparer>(
      *components->codec, components->info, defaults, prepared.generation.suppressed_tokens,
      Embedder(prepared.embedding, prepared.config.hidden_size), options, observer);
  components->loop = std::make_unique<Loop>(*components->model, components->drafter.get(), options,
                                            components->info, device.is_accelerator, observer);
  return std::unique_ptr<Engine>(new Engine(std::move(components)));
}

Engine::Engine(std::unique_ptr<Components> components) : components_(std::move(components)) {}

// Shuts down before any component is destroyed, because a sink may still call Cancel.
Engine::~Engine() { Shutdown(); }

absl::Status Engine::CheckAdmission() const { return components_->loop->CheckAdmission(); }

absl::StatusOr<RequestId> Engine::Generate(const Request& request, EventSink sink) {
  ASSIGN_OR_RETURN(const TokenizedRequest tokenized, Prepare(request));
  ASSIGN_OR_RETURN(const std::optional<RequestId> id,
                   Submit({&tokenized, 1}, CompileEffort::kFull, std::move(sink)));
  return *id;
}

absl::StatusOr<TokenizedRequest> Engine::Prepare(Request request) const {
  ASSIGN_OR_RETURN(TokenizedRequest checked, components_->preparer->Check(std::move(request)));
  RETURN_IF_ERROR(CheckAdmission());
  ASSIGN_OR_RETURN(checked.prompt, components_->preparer->Encode(checked.request));
  return checked;
}

absl::StatusOr<std::optional<RequestId>> Engine::Submit(std::span<const TokenizedRequest> prompts,
                                                        CompileEffort effort, EventSink sink) {
  ASSIGN_OR_RETURN(std::optional<PreparedRequest> prepared,
                   components_->preparer->Build(prompts, effort));
  if (!prepared) return std::nullopt;
  const Request& request = prompts.front().request;
  ASSIGN_OR_RETURN(const RequestId id,
                   components_->loop->Add(std::move(prepared->sequences),
                                          {.answers = std::move(prepared->answers),
                                           .sink = std::move(sink),
                                           .arrival = request.arrival,
                                           .deadline = request.deadline,
                                           .footprint = std::move(prepared->footprint),
                                           .reports_start = request.reports_progress}));
  return id;
}

void Engine::Cancel(RequestId id) { components_->loop->Post({Command::Kind::kCancel, id}); }

void Engine::Suspend(RequestId id) { components_->loop->Post({Command::Kind::kSuspend, id}); }

void Engine::Resume(RequestId id) { components_->loop->Post({Command::Kind::kResume, id}); }

absl::StatusOr<std::vector<int32_t>> Engine::Tokenize(const Input& input) const {
  ASSIGN_OR_RETURN(Prompt prompt, components_->preparer->EncodeInput(input, std::nullopt));
  return std::move(prompt.tokens);
}

absl::StatusOr<std::string> Engine::Detokenize(std::span<const uint32_t> tokens) const {
  RETURN_IF_ERROR(CheckTokenIds("token_ids", tokens, components_->info.vocab_size));
  size_t bytes = 0;
  for (const uint32_t token : tokens) bytes += TokenBytes(static_cast<int32_t>(token)).size();
  if (bytes > kMaxDetokenizedBytes) {
    return FieldError(ErrorReason::kBadRequest, Cat("token_ids stand for ", bytes,
                                                    " bytes; the limit is ", kMaxDetokenizedBytes));
  }
  return components_->codec->Decode(tokens);
}

std::string_view Engine::TokenBytes(int32_t token) const {
  return components_->codec->TokenBytes(token);
}

void Engine::Shutdown() { components_->loop->Shutdown(); }

const EngineInfo& Engine::info() const { return components_->info; }

EngineStats Engine::stats() const { return components_->loop->stats(); }

absl::Status Engine::health() const { return components_->loop->health(); }

bool Engine::has_failed() const { return components_->loop->has_failed(); }

}  // namespace reprise
