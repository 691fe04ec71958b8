#include "engine/verify/verify.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/verify/harness.h"
#include "engine/verify/sampler_cases.h"
#include "engine/verify/sequences.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

using verify::GraphRunner;
using verify::Harness;
using verify::Random;
using verify::StepResult;
using verify::Stretch;

// Each step is repeated, because a race does not show in every run.
constexpr int kRuns = 3;

// Prompt lengths. The reference's time grows with a prompt's rows, so only the first layer of a
// kind gets the long one. None is a multiple of a tile's rows.
constexpr int kShortPrompt = 35, kBriefPrompt = 70, kLongPrompt = 261;

using Part = RecordedModel::Part;

std::string NameOf(const RecordedModel& model, const Part& part) {
  if (part.layer) return Cat("layer ", *part.layer);
  return &part == &model.parts.front() ? "embedding" : model.graphs[part.graph].name;
}

// Whether no earlier part replays the same graph.
bool IsFirstOfItsKind(const RecordedModel& model, const Part& part) {
  return &*std::ranges::find(model.parts, part.graph, &Part::graph) == &part;
}

// The op of this type in a graph that has one at most, or null.
template <typename T>
const T* FindOp(const Graph& graph) {
  for (const Op& op : graph.ops) {
    if (const auto* found = std::get_if<T>(&op)) return found;
  }
  return nullptr;
}

// Three steps: one row, a few rows, and a prompt. No two stretches share a sequence. With a sliding
// window, the single row's position is more than a chunk past the window's length, and the prompt
// crosses that length.
std::vector<std::vector<Stretch>> StepsWith(int prompt_rows, int window) {
  return {{{0, window + 270, 1}},
          {{1, 0, 1}, {2, 15, 1}, {3, 64, 1}, {4, 127, 1}, {5, 40, 1}},
          {{6, std::max(41, window - 20), prompt_rows}}};
}

// Has a step's last sequence, unless that is its only row, do all that a server's may do with
// states.
void VaryStateUses(StepBatch& batch) {
  if (batch.rows() == 1) return;
  StateUse& use = batch.state_uses.back();
  use.replayed = 2;
  use.logged = std::min(batch.spans.back().rows, 3);
  use.snapshot = use.target + 1;
  use.snapshot_rows = 1 + batch.spans.back().rows / 2;
}

// Such as "rms_norm(input_layernorm.weight) + linear(q_proj.weight)".
std::string NameOf(const Graph& graph, const Op& op) {
  std::vector<std::string> names;
  for (const Op& part : PartsOf(op)) {
    const Signature signature = SignatureOf(part);
    const auto weight = std::ranges::find_if(signature.reads, [&](SlotId id) {
      return std::ranges::count(kWeightKinds, graph[id].kind) > 0;
    });
    names.push_back(weight == signature.reads.end()
                        ? Cat(signature.name)
                        : Cat(signature.name, "(", graph[*weight].name, ")"));
  }
  // The host cannot read the KV pool, so a bad write first shows in attention.
  if (std::holds_alternative<op::Attention>(op)) return "attention, or the kv_write before it";
  return absl::StrJoin(names, " + ");
}

// A graph of one op, with its operands and results as hidden slots so that the host can reach them.
// Link fuses the op's parts again.
Graph Isolate(const Graph& graph, const Op& op) {
  Graph alone{.name = graph.name, .slots = graph.slots, .ops = PartsOf(op)};
  const Signature signature = SignatureOf(op);
  for (const std::vector<SlotId>* ids : {&signature.reads, &signature.writes}) {
    for (const SlotId id : *ids) {
      SlotKind& kind = alone.slots[static_cast<size_t>(id)].kind;
      if (kind == SlotKind::kScratch) kind = SlotKind::kHidden;
    }
  }
  return alone;
}

// Checks one part of a model on one back end. Each op's inputs are the back end's results of the
// earlier ops, so it and `reference` get the same realistic inputs, and errors do not accumulate.
class PartCheck {
 public:
  PartCheck(Backend& backend, const RecordedModel& model, const Part& part)
      : backend_(backend),
        model_(model),
        part_(part),
        graph_(model.graphs[part.graph]),
        random_(part.layer.value_or(0)) {}

  // Returns the number of ops.
  absl::StatusOr<int> Run(int prompt_rows) {
    ASSIGN_OR_RETURN(Harness harness, Prepare(prompt_rows));
    const Graph fused = Fuse(graph_, backend_.info().fusions);
    for (const Op& op : fused.ops) {
      RETURN_IF_ERROR(WithContext(CheckOp(harness, op), NameOf(graph_, op)));
    }
    RETURN_IF_ERROR(WithContext(CheckWhole(harness), "all its ops in one step"));
    return fused.ops.size();
  }

 private:
  struct Step {
    StepBatch batch;
    verify::SlotRows operands;  // The graph's inputs and states, and the results of the ops so far.
    StepResult results;         // Of the ops so far.

    std::string name() const { return Cat(batch.rows(), batch.rows() == 1 ? " row" : " rows"); }
  };

  bool WritesCache() const { return FindOp<op::KvWrite>(graph_) != nullptr; }

  absl::StatusOr<Harness> Prepare(int prompt_rows) {
    // Positions past the window are slow in `reference`, and layers of a kind treat them alike.
    const auto* attention = FindOp<op::Attention>(graph_);
    const int window =
        attention != nullptr && IsFirstOfItsKind(model_, part_) ? attention->window : 0;
    const std::vector<std::vector<Stretch>> steps = StepsWith(prompt_rows, window);
    std::vector<Stretch> all;
    for (const auto& step : steps) all.insert(all.end(), step.begin(), step.end());
    const verify::Sequences sequences(all, random_);
    for (const auto& step : steps) AddStep(sequences.Batch(step));

    verify::SlotWeights weights;
    for (const SlotId id : WeightSlotsOf(graph_)) {
      weights[id] = model_.WeightOf(part_, id).source;
    }
    // A GPU's largest bucket is cut to the limit. With a limit that a server has as a bucket too,
    // the prompt runs on the kernels that were chosen for it there.
    const auto rows = static_cast<int>(prompt_rows <= 64 ? 64 : RoundUp(prompt_rows, 128));
    const StepLimits limits{
        .rows = rows, .sequences = 8, .outputs = 8, .context = window + 512, .states = 8};
    ASSIGN_OR_RETURN(Harness harness, Harness::Create(backend_, graph_, std::move(weights), limits,
                                                      sequences.pages()));
    // A layer that shares an earlier layer's pool finds the step's own rows there too.
    if (!WritesCache()) {
      for (Stretch& stretch : all) stretch.first_position += stretch.rows;
    }
    RETURN_IF_ERROR(harness.FillCache(sequences.History(all), random_));
    return harness;
  }

  // Sets the sampler's inputs. A prompt gets several outputs, like a draft or a scored prompt.
  void AskForSamples(StepBatch& batch) {
    std::vector<verify::SamplerCase> sampler_cases = verify::PlainSamplerCases();
    const auto* sample = FindOp<op::Sample>(model_.graphs.back());
    if (batch.spans[0].rows > 1 && sample != nullptr) {
      sampler_cases = verify::SteeredSamplerCases(sample->vocabulary, random_);
      while (batch.outputs.size() < sampler_cases.size()) {
        const StepBatch::Output next = batch.outputs.front();
        batch.outputs.insert(batch.outputs.begin(), {next.row - 1, next.position - 1});
      }
    }
    for (size_t i = 0; i < batch.outputs.size(); ++i) {
      verify::SetSamplerCase(batch, i, sampler_cases[i % sampler_cases.size()]);
    }
  }

  void AddStep(StepBatch batch) {
    for (int32_t& token : batch.tokens) token = random_.Below(model_.config.embedding_rows);
    AskForSamples(batch);
    VaryStateUses(batch);
    // The adapters take turns. The second of several sequences has none.
    for (int i = 0; i < std::ssize(batch.spans) && model_.adapters > 0; ++i) {
      batch.spans[i].adapter = i == 1 ? kNoAdapter : next_adapter_++ % model_.adapters;
    }
    verify::SlotRows inputs = verify::RandomInputs(random_, graph_, batch);
    steps_.push_back({std::move(batch), std::move(inputs)});
  }

  absl::Status CheckOp(Harness& harness, const Op& op) {
    ASSIGN_OR_RETURN(GraphRunner runner, harness.Compile(Isolate(graph_, op)));
    for (Step& step : steps_) {
      absl::StatusOr<StepResult> result = harness.Check(runner, step.batch, step.operands,
                                                        {.runs = kRuns, .narrow_with = &random_});
      RETURN_IF_ERROR(WithContext(result.status(), step.name()));
      step.operands.insert(result->rows.begin(), result->rows.end());
      step.results.rows.merge(result->rows);
      step.results.samples = std::move(result->samples);
    }
    return absl::OkStatus();
  }

  // Runs the whole graph and expects the bits of the single ops. Only in a whole graph do ops
  // overlap, share scratch, and pass results in the back end's own types.
  absl::Status CheckWhole(Harness& harness) {
    ASSIGN_OR_RETURN(GraphRunner runner, harness.Compile(graph_));
    for (const Step& step : steps_) {
      for (int run = 0; run < kRuns; ++run) {
        if (WritesCache()) RETURN_IF_ERROR(harness.PoisonCache(step.batch));
        const absl::StatusOr<StepResult> result = runner.Run(step.batch, step.operands);
        RETURN_IF_ERROR(WithContext(result.status(), step.name()));
        RETURN_IF_ERROR(WithContext(verify::CheckSameBits(graph_, *result, step.results),
                                    Cat(step.name(), ": it differs from the ops run singly")));
      }
    }
    return absl::OkStatus();
  }

  Backend& backend_;
  const RecordedModel& model_;
  const Part& part_;
  const Graph& graph_;
  Random random_;
  std::vector<Step> steps_;
  int next_adapter_ = 0;
};

absl::StatusOr<int> CheckPart(Backend& backend, const RecordedModel& model, const Part& part,
                              int prompt_rows, const std::string& context) {
  absl::StatusOr<int> ops = PartCheck(backend, model, part).Run(prompt_rows);
  RETURN_IF_ERROR(WithContext(ops.status(), Cat("verifying ", backend.info().name, ": ", context)));
  return ops;
}

}  // namespace

absl::Status Verify(Backend& fused, Backend& eager, const RecordedModel& model,
                    const VerifyProgress& progress) {
  for (const Part& part : model.parts) {
    const std::string name = NameOf(model, part);
    const int prompt_rows = IsFirstOfItsKind(model, part) ? kLongPrompt : kShortPrompt;
    ASSIGN_OR_RETURN(const int fused_ops,
                     CheckPart(fused, model, part, prompt_rows, Cat(name, ", fused")));
    ASSIGN_OR_RETURN(const int eager_ops,
                     CheckPart(eager, model, part, prompt_rows, Cat(name, ", eager")));
    progress(Cat(name, ": ", fused_ops + eager_ops, " ops agree with the reference"));
  }
  return absl::OkStatus();
}

absl::Status VerifyBriefly(Backend& backend, const RecordedModel& model) {
  for (const Part& part : model.parts) {
    if (!IsFirstOfItsKind(model, part)) continue;
    RETURN_IF_ERROR(CheckPart(backend, model, part, kBriefPrompt, NameOf(model, part)).status());
  }
  return absl::OkStatus();
}

}  // namespace reprise
