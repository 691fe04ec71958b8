#include "engine/backend/reference/ops.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <variant>

#include "engine/backend/reference/delta_net.h"
#include "engine/backend/reference/dot.h"
#include "engine/backend/reference/fp8_cache.h"
#include "engine/backend/reference/host_buffer.h"
#include "engine/backend/reference/integer_runs.h"
#include "engine/backend/reference/sampler.h"
#include "engine/base/check.h"
#include "kernels/previous_row.h"

namespace reprise::reference {
namespace {

using Floats = std::span<float>;

// What the replays of a step share.
struct Step {
  const Rounding& rounding;
  const StepBatch& batch;
  std::vector<int32_t> tokens;  // With earlier samples filled in.
  std::vector<RowPlace> places;
  std::vector<SampledToken> samples;
};

void Softmax(Floats scores) {
  const float largest = *std::ranges::max_element(scores);
  float sum = 0;
  for (float& score : scores) {
    score = std::exp(score - largest);
    sum += score;
  }
  for (float& score : scores) score /= sum;
}

// The ops of one replay. No row's result depends on another row of the step, except through the
// KV cache and the states, so batching cannot change a bit.
class Ops {
 public:
  Ops(const Graph& graph, const Bindings& bindings, Step& step)
      : graph_(graph), bindings_(bindings), step_(step) {}

  void operator()(const op::Embed& o) const {
    for (int r = 0; r < RowsOf(o.out); ++r) DecodeRow(o.table, step_.tokens[r], Row(o.out, r));
  }

  void operator()(const op::GatherOutputs& o) const {
    for (int r = 0; r < RowsOf(o.out); ++r) {
      std::ranges::copy(Row(o.x, step_.batch.outputs[r].row), Row(o.out, r).begin());
    }
  }

  void operator()(const op::RmsNorm& o) const {
    const Floats weight = Row(o.weight, 0);
    const size_t n = weight.size();
    for (size_t start = 0; start < All(o.x).size(); start += n) {
      const Floats x = All(o.x).subspan(start, n);
      const Floats out = All(o.out).subspan(start, n);
      const float scale = 1 / std::sqrt(Dot(x, x) / n + o.epsilon);
      for (size_t i = 0; i < n; ++i) out[i] = x[i] * scale * weight[i];
    }
  }

  void operator()(const op::Linear& o) const {
    if (RowsOf(o.x) == 0) return;
    std::vector<float> x = MatmulInput(o.x, o.weight);
    std::vector<float> weights(graph_.width(o.x));
    for (int64_t n = 0; n < graph_.width(o.out); ++n) {
      DecodeRow(o.weight, n, weights);
      const float bias = o.bias ? Row(*o.bias, 0)[n] : 0;
      for (int r = 0; r < RowsOf(o.x); ++r) {
        Row(o.out, r)[n] =
            Dot(Floats(x).subspan(r * weights.size(), weights.size()), weights) + bias;
      }
    }
  }

  void operator()(const op::Rope& o) const {
    const Floats frequencies = Row(o.frequencies, 0);
    const size_t half = frequencies.size();
    for (int r = 0; r < RowsOf(o.x); ++r) {
      const Floats x = Row(o.x, r);
      const Floats out = Row(o.out, r);
      for (size_t pair = 0; pair < half; ++pair) {
        const float angle = step_.places[r].position * frequencies[pair];
        const float cos = std::cos(angle);
        const float sin = std::sin(angle);
        for (size_t i = pair; i < x.size(); i += 2 * half) {
          out[i] = x[i] * cos - x[i + half] * sin;
          out[i + half] = x[i + half] * cos + x[i] * sin;
        }
      }
    }
  }

  void operator()(const op::KvWrite& o) const {
    const std::vector<RowPlace> places = PlacesOf(step_.batch, o.window);
    for (int r = 0; r < RowsOf(o.key); ++r) {
      const RowPlace& place = places[r];
      const Cached cached = CachedAt(o.pool, place.CacheIndex(place.position));
      std::ranges::copy(Row(o.key, r), cached.keys.begin());
      std::ranges::copy(Row(o.value, r), cached.values.begin());
      if (step_.rounding.kv_cache_type == KvCacheType::kFp8) {
        for (const Floats heads : {cached.keys, cached.values})
          RoundHeadsToFp8(heads, graph_.width(o.pool));
      }
    }
  }

  void operator()(const op::Attention& o) const {
    const int64_t heads = graph_.width(o.query) / graph_.width(o.pool);
    const int64_t group = heads / graph_[o.pool].shape.rows;
    const std::vector<RowPlace> places = PlacesOf(step_.batch, o.window);
    for (int r = 0; r < RowsOf(o.query); ++r) {
      for (int64_t head = 0; head < heads; ++head) Attend(o, r, places[r], head, head / group);
    }
  }

  void operator()(const op::DeltaNet& o) const {
    const DeltaNetOperands operands{o.heads,        All(o.channels),       All(o.gates),
                                    Row(o.taps, 0), Row(o.decay_rates, 0), Row(o.step_biases, 0)};
    for (size_t i = 0; i < step_.batch.spans.size(); ++i) {
      RunDeltaNet(operands, step_.batch.spans[i], step_.batch.state_uses.at(i), Start(o.states),
                  All(o.out));
    }
  }

  void operator()(const op::PreviousRow& o) const {
    for (size_t i = 0; i < step_.batch.spans.size(); ++i) {
      CarryRows(o, step_.batch.spans[i], step_.batch.state_uses.at(i));
    }
  }

  void operator()(const op::LoraShrink& o) const {
    std::ranges::fill(All(o.out), 0.0F);
    std::vector<float> weights(graph_.width(o.x));
    for (int r = 0; r < RowsOf(o.x); ++r) {
      const LoraRange range = LoraRange::Of(Start(o.ranges), step_.places[r].adapter);
      for (int i = 0; i < range.rank; ++i) {
        DecodeRow(o.matrices, range.first_row + i, weights);
        Row(o.out, r)[i] = Start(o.scales)[range.first_row + i] * Dot(Row(o.x, r), weights);
      }
    }
  }

  void operator()(const op::LoraExpand& o) const {
    std::ranges::copy(All(o.y), All(o.out).begin());
    std::vector<float> weights(graph_.width(o.y));
    for (int r = 0; r < RowsOf(o.y); ++r) {
      const LoraRange range = LoraRange::Of(Start(o.ranges), step_.places[r].adapter);
      const Floats shrunk = Row(o.shrunk, r).subspan(range.first_value), out = Row(o.out, r);
      for (int i = 0; i < range.rank; ++i) {
        DecodeRow(o.matrices, range.first_row + i, weights);
        for (size_t n = 0; n < out.size(); ++n) out[n] += shrunk[i] * weights[n];
      }
    }
  }

  void operator()(const op::Gate& o) const {
    const Gating& by = o.gating;
    std::ranges::transform(All(o.gate), All(o.up), All(o.out).begin(), [&](float gate, float up) {
      const float g = std::min(gate, by.limit);
      return g / (1 + std::exp(-g * (by.slope + by.cubic * g * g))) *
             (std::clamp(up, -by.limit, by.limit) + by.up_offset);
    });
  }

  void operator()(const op::SigmoidGate& o) const {
    const int64_t run = graph_.width(o.x) / graph_.width(o.gate);
    const Floats gate = All(o.gate), x = All(o.x), out = All(o.out);
    for (size_t i = 0; i < out.size(); ++i) out[i] = Sigmoid(gate[i / run]) * x[i];
  }

  void operator()(const op::Add& o) const {
    std::ranges::transform(All(o.a), All(o.b), All(o.out).begin(), std::plus());
  }

  void operator()(const op::Scale& o) const {
    const float factor = o.factor * (o.weight ? Row(*o.weight, 0)[0] : 1);
    std::ranges::transform(All(o.x), All(o.out).begin(), [&](float x) { return factor * x; });
  }

  void operator()(const op::SoftCap& o) const {
    std::ranges::transform(All(o.x), All(o.out).begin(),
                           [&](float x) { return o.cap * std::tanh(x / o.cap); });
  }

  void operator()(const op::Route& o) const {
    for (int r = 0; r < RowsOf(o.out); ++r) {
      const Floats logits = Row(o.logits, r);
      std::vector<int> experts(logits.size());
      std::iota(experts.begin(), experts.end(), 0);
      // The highest logit comes first, and in a tie the lowest expert.
      std::ranges::sort(experts, {}, [&](int expert) {
        return std::pair(std::isnan(logits[expert]) ? INFINITY : -logits[expert], expert);
      });
      if (o.normalize) experts.resize(o.chosen);
      std::vector<float> weights(experts.size());
      std::ranges::transform(experts, weights.begin(), [&](int expert) { return logits[expert]; });
      Softmax(weights);
      for (int rank = 0; rank < o.chosen && o.scales; ++rank) {
        weights[rank] *= Row(*o.scales, 0)[experts[rank]];
      }
      std::copy_n(experts.begin(), o.chosen, Row(o.out, r).begin());
      std::copy_n(weights.begin(), o.chosen, Row(o.out, r).begin() + o.chosen);
    }
  }

  void operator()(const op::ExpertLinear& o) const {
    const ExpertShape shape(graph_, o);
    std::vector<float> x = MatmulInput(o.x, o.weights);
    std::vector<float> weights(shape.depth);
    for (const auto& [expert, choices] : ChoicesByExpert(shape, All(o.routes))) {
      for (int64_t n = 0; n < shape.columns; ++n) {
        DecodeRow(o.weights, expert * shape.columns + n, weights);
        const float bias = o.biases ? Row(*o.biases, 0)[expert * shape.columns + n] : 0;
        for (const int64_t choice : choices) {
          const Floats input =
              Floats(x).subspan(choice / shape.choices_per_input * shape.depth, shape.depth);
          All(o.out)[choice * shape.columns + n] = Dot(input, weights) + bias;
        }
      }
    }
  }

  void operator()(const op::Permute& o) const {
    for (int r = 0; r < RowsOf(o.out); ++r) {
      PermuteRow(PermuteShape(graph_, o), Row(o.order, 0), o.routes ? Row(*o.routes, r) : Floats(),
                 Row(o.x, r), Row(o.out, r));
    }
  }

  void operator()(const op::Combine& o) const {
    for (int r = 0; r < RowsOf(o.out); ++r) {
      const Floats weights = Row(o.routes, r).last(graph_.width(o.routes) / 2);
      const Floats x = Row(o.x, r);
      const Floats out = Row(o.out, r);
      std::ranges::fill(out, 0.0F);
      for (size_t i = 0; i < x.size(); ++i) out[i % out.size()] += weights[i / out.size()] * x[i];
    }
  }

  void operator()(const op::Sample& o) const {
    step_.samples.clear();
    const StepBatch& batch = step_.batch;
    for (const StepBatch::Output& output : batch.outputs) {
      const Floats logits = Row(o.logits, std::ssize(step_.samples)).first(o.vocabulary);
      const std::vector<SeenToken> seen = SeenBy(output);
      const bool masked = output.first_mask_word != kNoMask;
      const SampleRequest request = {
          .settings = output.settings,
          .position = output.position,
          .seen = seen,
          .biases = std::span(batch.biases).subspan(output.first_bias, output.bias_count),
          .mask = masked ? &batch.masks[output.first_mask_word] : nullptr,
          .given_token = output.given_token};
      step_.samples.push_back(Sample(logits, request));
    }
  }

  // This back end asks for no fusion.
  void operator()(const op::FusedLinear&) const { REPRISE_CHECK(false); }
  void operator()(const op::FusedExpertLinear&) const { REPRISE_CHECK(false); }
  void operator()(const op::FusedRopeKvWrite&) const { REPRISE_CHECK(false); }

 private:
  struct Cached {
    Floats keys, values;  // Each is [KV heads * head size].
  };

  std::vector<float> MatmulInput(SlotId id, SlotId weight) const {
    std::vector<float> x(All(id).begin(), All(id).end());
    if (step_.rounding.RoundsToIntegers(bindings_[weight].encoding())) {
      RoundToIntegerRuns(x, step_.rounding);
    }
    return x;
  }

  void Attend(const op::Attention& o, int row, const RowPlace& place, int64_t head,
              int64_t kv_head) const {
    const int64_t size = graph_.width(o.pool);
    const Floats query = Row(o.query, row).subspan(head * size, size);
    const int32_t first = place.FirstSeen(o);
    std::vector<float> shares(place.position + 1 - first);
    for (int32_t p = first; p <= place.position; ++p) {
      const Floats key = CachedAt(o.pool, place.CacheIndex(p)).keys.subspan(kv_head * size, size);
      shares[p - first] = o.scale * Dot(query, key);
    }
    if (o.sinks) shares.push_back(Row(*o.sinks, 0)[head]);
    Softmax(shares);
    const Floats out = Row(o.out, row).subspan(head * size, size);
    std::ranges::fill(out, 0.0F);
    for (int32_t p = first; p <= place.position; ++p) {
      const Floats value = CachedAt(o.pool, place.CacheIndex(p)).values.subspan(kv_head * size);
      for (int64_t i = 0; i < size; ++i) out[i] += shares[p - first] * value[i];
    }
  }

  void CarryRows(const op::PreviousRow& o, const StepBatch::Span& span, const StateUse& use) const {
    const int64_t width = graph_.width(o.states) / PreviousRows::kStateRows;
    // The row before the span's run, and then the run.
    std::vector<float> run((1 + use.replayed) * width);
    if (use.source != StateUse::kNone)
      std::copy_n(Row(o.states, use.source).begin(), run.size(), run.begin());
    for (int r = 0; o.x && r < span.rows; ++r) {
      std::ranges::copy(Row(*o.x, span.first_row + r), std::back_inserter(run));
    }
    const auto copy = [&](int first, int rows, Floats to) {
      std::copy_n(run.begin() + first * width, rows * width, to.begin());
    };
    if (o.out) copy(use.replayed, span.rows, All(*o.out).subspan(span.first_row * width));
    if (!o.x) return;
    copy(use.replayed + span.rows - use.logged, 1 + use.logged, Row(o.states, use.target));
    if (use.snapshot != StateUse::kNone) copy(use.snapshot_rows, 1, Row(o.states, use.snapshot));
  }

  // The tokens that penalties apply to. If the row's token is a sample of the previous step, the
  // batch was built before that token was known, so it is counted here.
  std::vector<SeenToken> SeenBy(const StepBatch::Output& output) const {
    const auto first = step_.batch.seen.begin() + output.first_seen;
    std::vector<SeenToken> seen(first, first + output.seen_count);
    if (!IsPreviousSample(step_.batch.tokens[output.row])) return seen;
    const int32_t token = step_.tokens[output.row];
    const auto known = std::ranges::find(seen, token, &SeenToken::token);
    ++(known != seen.end() ? *known : seen.emplace_back(SeenToken{token})).output_count;
    return seen;
  }

  int RowsOf(SlotId id) const {
    return graph_[id].extent == Extent::kBatch ? step_.batch.rows() : step_.batch.outputs.size();
  }

  float* Start(SlotId id) const { return reinterpret_cast<float*>(HostBuffer::At(bindings_[id])); }
  Floats All(SlotId id) const { return Floats(Start(id), RowsOf(id) * graph_.width(id)); }
  Floats Row(SlotId id, int64_t row) const {
    return Floats(Start(id) + row * graph_.width(id), graph_.width(id));
  }

  Cached CachedAt(SlotId pool, int64_t index) const {
    const int64_t width = graph_[pool].shape.rows * graph_.width(pool);
    float* keys = Start(pool) + index * 2 * width;
    return {Floats(keys, width), Floats(keys + width, width)};
  }

  void DecodeRow(SlotId matrix, int64_t row, Floats out) const {
    const Binding& binding = bindings_[matrix];
    const Slot& slot = graph_[matrix];
    const Encoding encoding = slot.kind == SlotKind::kMatrix ? binding.encoding() : slot.encoding;
    Decode(encoding, HostBuffer::At(binding) + row * EncodedBytes(encoding, slot.shape.width), out);
  }

  const Graph& graph_;
  const Bindings& bindings_;
  Step& step_;
};

}  // namespace

std::vector<RowPlace> PlacesOf(const StepBatch& batch, int window) {
  std::vector<RowPlace> places;
  for (const StepBatch::Span& span : batch.spans) {
    const auto pages = std::span(batch.PagesFor(window)).subspan(span.first_page);
    for (int i = 0; i < span.rows; ++i)
      places.push_back({span.first_position + i, pages, span.adapter});
  }
  return places;
}

std::map<int64_t, std::vector<int64_t>> ChoicesByExpert(const ExpertShape& shape,
                                                        std::span<const float> routes) {
  std::map<int64_t, std::vector<int64_t>> choices;
  for (int64_t choice = 0; choice < std::ssize(routes) / 2; ++choice) {
    choices[static_cast<int64_t>(routes[shape.RouteIndex(choice)])].push_back(choice);
  }
  return choices;
}

void PermuteRow(const PermuteShape& shape, std::span<const float> order,
                std::span<const float> routes, std::span<const float> x, std::span<float> out) {
  for (int64_t rank = 0; rank < shape.chosen; ++rank) {
    const int64_t expert = routes.empty() ? 0 : static_cast<int64_t>(routes[rank]);
    const auto input = x.subspan(rank / shape.choices_per_input * shape.depth, shape.depth);
    for (int64_t i = 0; i < shape.depth; ++i) {
      out[rank * shape.depth + i] = input[static_cast<int64_t>(order[expert * shape.depth + i])];
    }
  }
}

std::vector<SampledToken> RunStep(const Program& program, const Rounding& rounding,
                                  const StepBatch& batch, std::span<const SampledToken> previous) {
  Step step{rounding, batch, batch.tokens, PlacesOf(batch)};
  for (int32_t& token : step.tokens) {
    if (IsPreviousSample(token)) token = std::max(previous[PreviousSampleIndex(token)].token, 0);
  }
  for (const auto& [index, bindings] : program.replays) {
    const Graph& graph = program.graphs[index];
    for (const Op& op : graph.ops) std::visit(Ops(graph, bindings, step), op);
  }
  return step.samples;
}

}  // namespace reprise::reference
