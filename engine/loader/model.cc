#include "engine/loader/model.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/loader/load_progress.h"
#include "engine/loader/state_plan.h"

namespace reprise {
namespace {

// The name of every weight but those in `grouped`, once, in the groups that are uploaded together.
std::vector<std::vector<std::string>> TensorGroupsOf(const Backend& backend,
                                                     const RecordedModel& recorded,
                                                     std::set<std::string> grouped) {
  std::vector<std::vector<std::string>> groups;
  for (const RecordedModel::Part& part : recorded.parts) {
    for (const std::vector<SlotId>& slots : UploadGroupsOf(backend, recorded.graphs[part.graph])) {
      std::vector<std::string> names;
      for (const SlotId id : slots) {
        std::string name = recorded.TensorName(part, id);
        if (grouped.insert(name).second) names.push_back(std::move(name));
      }
      if (!names.empty()) groups.push_back(std::move(names));
    }
  }
  return groups;
}

// A caller that numbers pages by hand may use `pages` for all layers, as far as every pool has
// them.
absl::Status CheckWindowPages(const StepBatch& batch, const SlidingPlan& sliding) {
  if (!sliding.has_own_tables || !batch.window_pages.empty() ||
      std::ranges::all_of(batch.pages, [&](int32_t page) { return page < sliding.pages; })) {
    return absl::OkStatus();
  }
  return InvalidArgument("the step has no window pages, and a sliding layer has only ",
                         sliding.pages, " pages");
}

absl::Status CheckStateUses(const StepBatch& batch, int states) {
  const auto fits = [states](const StateUse& use) {
    return std::max({use.source, use.target, use.snapshot}) < states;
  };
  if (states == 0 || (batch.state_uses.size() == batch.spans.size() &&
                      std::ranges::all_of(batch.state_uses, fits))) {
    return absl::OkStatus();
  }
  return InvalidArgument("each span of the step must name its states, of which there are ", states);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> Model::Load(Backend& backend, const RecordedModel& recorded,
                                                   const ModelOptions& options) {
  ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(backend, recorded, options));
  return LoadPlanned(backend, recorded, plan);
}

absl::StatusOr<std::unique_ptr<Model>> Model::LoadPlanned(Backend& backend,
                                                          const RecordedModel& recorded,
                                                          const MemoryPlan& plan) {
  RETURN_IF_ERROR(plan.fit);
  std::unique_ptr<Model> model(new Model(backend, recorded));
  model->pages_ = plan.pages;
  model->sliding_ = plan.sliding;
  if (const Experts& experts = recorded.config.experts; experts.count > 0) {
    model->experts_ = {static_cast<double>(recorded.ExpertBytes()) / plan.bytes.weights,
                       static_cast<double>(experts.chosen) / experts.count};
  }
  RETURN_IF_ERROR(model->UploadWeights(recorded));
  RETURN_IF_ERROR(model->AllocateBuffers(recorded, plan));
  RETURN_IF_ERROR(model->Compile(recorded, plan.limits));
  return model;
}

absl::StatusOr<std::unique_ptr<Model>> Model::LoadDraftingLayer(Backend& backend,
                                                                const RecordedModel& recorded,
                                                                const Model& model) {
  const RecordedModel& own = *recorded.drafting_layer;
  std::unique_ptr<Model> layer(new Model(backend, own));
  layer->pages_ = model.pages_;
  layer->kv_pools_ = {model.kv_pools_.back()};
  layer->state_pools_ = {model.state_pools_.back()};
  for (const auto& [name, buffer] : model.weights_) {
    if (own.weights.contains(name)) layer->weights_[name] = buffer;
  }
  RETURN_IF_ERROR(layer->UploadWeights(own));
  RETURN_IF_ERROR(layer->Compile(own, DraftingLayerLimits(model.limits())));
  return layer;
}

Model::Model(Backend& backend, const RecordedModel& recorded)
    : backend_(backend),
      hidden_size_(recorded.config.hidden_size),
      layers_(recorded.config.layers),
      final_norm_part_(recorded.final_norm_part) {}

absl::Status Model::Compile(const RecordedModel& recorded, const StepLimits& limits) {
  ASSIGN_OR_RETURN(linked_, Link(backend_, {.graphs = recorded.graphs,
                                            .replays = BindReplays(recorded),
                                            .limits = limits}));
  return absl::OkStatus();
}

// The whole model is a few recorded graphs, replayed. Only the bindings differ between replays of a
// graph: the layer's weights and pool, and which of the two hidden buffers it reads.
std::vector<Replay> Model::BindReplays(const RecordedModel& recorded) const {
  Buffer* input = hidden_[1].get();
  Buffer* output = hidden_[0].get();
  auto state_pool = state_pools_.begin();
  std::vector<Replay> replays;
  for (const RecordedModel::Part& part : recorded.parts) {
    const Graph& graph = recorded.graphs[part.graph];
    Bindings bindings(graph);
    for (const SlotId id : WeightSlotsOf(graph)) {
      bindings[id] = {weights_.at(recorded.TensorName(part, id)).get()};
    }
    for (const SlotId id : graph.SlotsOf(SlotKind::kKvPool))
      bindings[id] = {kv_pools_[part.kv_pool].get()};
    for (const SlotId id : graph.SlotsOf(SlotKind::kStates)) bindings[id] = {(state_pool++)->get()};
    for (const SlotId id : graph.SlotsOf(SlotKind::kHidden)) {
      bindings[id] = {graph[id].name == RecordedModel::kInput ? input : output};
    }
    replays.push_back({part.graph, std::move(bindings)});
    if (std::ranges::count(graph.slots, RecordedModel::kOutput, &Slot::name) > 0)
      std::swap(input, output);
  }
  return replays;
}

absl::Status Model::UploadWeights(const RecordedModel& recorded) {
  const auto shared = std::views::keys(weights_);
  LoadProgress progress(recorded);
  for (const std::vector<std::string>& names :
       TensorGroupsOf(backend_, recorded, {shared.begin(), shared.end()})) {
    std::vector<WeightSource> sources;
    for (const std::string& name : names) {
      const WeightSource& source = recorded.weights.at(name).source;
      sources.emplace_back(source).read = [this, source](int64_t first_row, int64_t rows,
                                                         std::byte* out) {
        weight_upload_bytes_ += rows * source.row_bytes();
        return source.read(first_row, rows, out);
      };
    }
    auto buffers = UploadGroup(backend_, recorded.weights.at(names[0]).kind, sources);
    RETURN_IF_ERROR(WithContext(buffers.status(), Cat("loading ", absl::StrJoin(names, ", "))));
    for (size_t i = 0; i < names.size(); ++i) {
      weights_[names[i]] = std::move((*buffers)[i]);
      progress.Add(sources[i].bytes());
    }
  }
  return absl::OkStatus();
}

absl::Status Model::AllocateBuffers(const RecordedModel& recorded, const MemoryPlan& plan) {
  for (std::unique_ptr<Buffer>& hidden : hidden_) {
    ASSIGN_OR_RETURN(hidden, backend_.Allocate(plan.bytes.hidden / 2));
  }
  for (const KvPoolShape& pool : KvPoolsOf(recorded)) {
    auto buffer = backend_.AllocateKvPool(pool.heads, plan.PagesOf(pool));
    // This can fail though the plan fits: the plan knows the free memory, but not limits on address
    // space or overcommit.
    RETURN_IF_ERROR(WithContext(buffer.status(),
                                Cat("allocating a KV cache of ", BytesText(plan.bytes.kv_cache),
                                    ", which --kv-cache-tokens can make smaller")));
    kv_pools_.push_back(*std::move(buffer));
  }
  const std::vector<int64_t> rows = StateRowBytesOf(recorded);
  for (const int64_t& row_bytes : rows) {
    const bool drafts = recorded.drafting_layer != nullptr && &row_bytes == &rows.back();
    auto buffer = backend_.Allocate(
        (drafts ? DraftingLayerLimits(plan.limits) : plan.limits).states * row_bytes);
    RETURN_IF_ERROR(
        WithContext(buffer.status(), Cat("allocating ", BytesText(plan.bytes.states),
                                         " of states, which --recurrent-states can make fewer")));
    state_pools_.push_back(*std::move(buffer));
  }
  return absl::OkStatus();
}

absl::Status Model::CheckBatch(const StepBatch& batch) const {
  RETURN_IF_ERROR(CheckWindowPages(batch, sliding_));
  return CheckStateUses(batch, limits().states);
}

absl::Status Model::Submit(const StepBatch& batch) {
  RETURN_IF_ERROR(CheckBatch(batch));
  RETURN_IF_ERROR(linked_.executable->Submit(batch));
  CountReplays(batch);
  return absl::OkStatus();
}

absl::Status Model::SubmitBody(const StepBatch& batch) {
  RETURN_IF_ERROR(CheckBatch(batch));
  return linked_.executable->SubmitBody(batch);
}

absl::Status Model::SubmitTail(const StepBatch& batch) {
  RETURN_IF_ERROR(linked_.executable->SubmitTail(batch));
  CountReplays(batch);
  return absl::OkStatus();
}

void Model::CountReplays(const StepBatch& batch) {
  if (batch.rows() > 0) layer_replays_ += layers_;
}

absl::StatusOr<std::vector<SampledToken>> Model::Wait() { return linked_.executable->Wait(); }

MemoryUse Model::memory() const {
  MemoryUse use{.scratch = linked_.arena->description().bytes + linked_.request_bytes};
  for (const auto& [name, buffer] : weights_) use.weights += buffer->description().bytes;
  for (const auto& pool : kv_pools_) use.kv_cache += pool->description().bytes;
  for (const auto& pool : state_pools_) use.states += pool->description().bytes;
  for (const auto& hidden : hidden_) use.hidden += hidden ? hidden->description().bytes : 0;
  return use;
}

ModelCounters Model::counters() const {
  std::set<int> layer_graphs;
  for (const Replay& replay : std::span(program().replays).subspan(1, layers_))
    layer_graphs.insert(replay.graph);
  return {.layer_recordings = std::ssize(layer_graphs),
          .layer_replays = layer_replays_,
          .weight_upload_bytes = weight_upload_bytes_};
}

Binding Model::logits() const {
  const auto& [graph, bindings] = program().replays.back();
  return bindings[std::get<op::Sample>(program().graphs[graph].ops.back()).logits];
}

absl::StatusOr<std::vector<float>> Model::ReadFinalRows(int first_row, int rows) const {
  const auto& [graph, bindings] = program().replays[final_norm_part_.value()];
  Binding from = bindings[SignatureOf(program().graphs[graph].ops.back()).writes.front()];
  from.offset += EncodedBytes(Encoding::kF32, int64_t{first_row} * hidden_size_);
  std::vector<float> values(int64_t{rows} * hidden_size_);
  RETURN_IF_ERROR(backend_.Read(from, std::as_writable_bytes(std::span(values))));
  return values;
}

}  // namespace reprise
