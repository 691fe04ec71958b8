#include "engine/models/adapters.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/checkpoint/hybrid_tensors.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/weight_views.h"
#include "kernels/arithmetic.h"
#include "kernels/lora.h"

namespace reprise {
namespace {

using Part = RecordedModel::Part;

// B^T, with a column for each of the `columns` rows of the weight that `pick` describes.
WeightSource TransposedFactor(const WeightSource& b, const RowPick& pick, int64_t columns) {
  WeightSource result{{b.shape.width, columns}, b.encoding};
  result.read = [b, pick, columns](int64_t first_row, int64_t rows, std::byte* out) {
    ASSIGN_OR_RETURN(const std::vector<float> stored, ReadValues(b));
    std::vector<float> values(rows * columns);
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t from = pick.row_of(column);
      for (int64_t i = 0; i < rows && from != RowPick::kElsewhere; ++i) {
        values[i * columns + column] = stored[from * b.shape.width + first_row + i];
      }
    }
    Encode(b.encoding, values, out);
    return absl::OkStatus();
  };
  return result;
}

// What one layer binds to a LoraShrink or a LoraExpand: all adapters' factors, one below the other.
struct Pool {
  void BeginAdapter(int first_value) {
    ranges.insert(ranges.end(),
                  {static_cast<float>(scales.size()), 0, static_cast<float>(first_value)});
  }
  void Add(WeightSource factor, float scale) {
    ranges[ranges.size() - 2] += factor.shape.rows;
    scales.insert(scales.end(), factor.shape.rows, scale);
    factors.push_back(std::move(factor));
  }
  int last_rank() const { return static_cast<int>(ranges[ranges.size() - 2]); }

  std::vector<WeightSource> factors;
  std::vector<float> scales;  // One for each row. Only a LoraShrink applies them.
  std::vector<float> ranges;  // Each adapter's LoraRange.
};

using PoolsByLayer = std::map<const Part*, Pool>;

// Adapts one graph.
class GraphAdapter {
 public:
  GraphAdapter(RecordedModel& model, int graph, std::span<const Adapter> adapters,
               std::set<const Adapter::Module*>& used)
      : model_(model), graph_(model.graphs[graph]), adapters_(adapters), used_(used) {
    for (const Part& part : model.parts) {
      if (part.graph == graph && part.layer && *part.layer < model.config.layers)
        layers_.push_back(&part);
    }
  }

  absl::Status Run() {
    const std::vector<Op> recorded = std::exchange(graph_.ops, {});
    std::vector<op::Linear> group;
    for (const Op& op : recorded) {
      const auto* linear = std::get_if<op::Linear>(&op);
      if (linear == nullptr || (!group.empty() && linear->x != group[0].x))
        RETURN_IF_ERROR(AddGroup(std::exchange(group, {})));
      if (linear != nullptr) {
        group.push_back(*linear);
      } else {
        graph_.ops.push_back(op);
      }
    }
    return AddGroup(std::move(group));
  }

 private:
  absl::Status AddGroup(std::vector<op::Linear> group) {
    PoolsByLayer shrinks;
    std::vector<PoolsByLayer> expands(group.size());
    int widest = 0;
    for (const Part* layer : layers_) {
      Pool& shrink = shrinks[layer];
      for (const Adapter& adapter : adapters_) {
        shrink.BeginAdapter(0);
        for (size_t i = 0; i < group.size(); ++i) {
          expands[i][layer].BeginAdapter(shrink.last_rank());
          RETURN_IF_ERROR(
              WithContext(AddFactors(adapter, *layer, group[i].weight, shrink, expands[i][layer]),
                          Cat("--lora ", adapter.name)));
        }
        widest = std::max(widest, shrink.last_rank());
      }
    }
    const std::vector<Op> added =
        widest > 0 ? LoraOps(shrinks, expands, widest, group) : std::vector<Op>();
    graph_.ops.insert(graph_.ops.end(), group.begin(), group.end());
    graph_.ops.insert(graph_.ops.end(), added.begin(), added.end());
    return absl::OkStatus();
  }

  // A weight may be made of several published matrices, and of some of a published matrix's rows.
  absl::Status AddFactors(const Adapter& adapter, const Part& layer, SlotId weight, Pool& shrink,
                          Pool& expand) {
    const std::string name = model_.TensorName(layer, weight);
    const Shape shape = graph_[weight].shape;
    std::vector<RowPick> picks =
        HybridRowPicks(model_.config, name,
                       [&](const std::string& source) { return adapter.modules.contains(source); });
    if (picks.empty()) picks = {{name, shape.rows, std::identity()}};
    for (const RowPick& pick : picks) {
      const auto found = adapter.modules.find(pick.source);
      if (found == adapter.modules.end()) continue;
      const Adapter::Module& module = found->second;
      RETURN_IF_ERROR(
          WithContext(CheckFit(module, {pick.source_rows, shape.width}, name), pick.source));
      used_.insert(&module);
      shrink.Add(module.a, module.scale);
      expand.Add(TransposedFactor(module.b, pick, shape.rows), 1);
    }
    return absl::OkStatus();
  }

  absl::Status CheckFit(const Adapter::Module& module, Shape matrix,
                        const std::string& weight) const {
    const std::optional<DeltaNetHeads>& heads = model_.config.delta_net;
    if (heads && heads->take_turns && heads->group() > 1 &&
        weight.find("linear_attn.") != weight.npos) {
      return InvalidArgument(
          "a GGUF file has this layer's heads in another order than the adapter; serve the model's "
          "safetensors");
    }
    if (matrix == Shape{module.b.shape.rows, module.a.shape.width}) return absl::OkStatus();
    return InvalidArgument("the model's matrix is [", matrix.rows, ", ", matrix.width,
                           "], and the adapter is for [", module.b.shape.rows, ", ",
                           module.a.shape.width, "]; was it trained on this model?");
  }

  // Each changed Linear of `group` gets a new result, and its LoraExpand writes the old one.
  std::vector<Op> LoraOps(const PoolsByLayer& shrinks, std::span<const PoolsByLayer> expands,
                          int widest, std::span<op::Linear> group) {
    const std::string input = graph_[group[0].weight].name + ".lora_a";
    const SlotId matrices = AddMatrices(input, shrinks, graph_.width(group[0].x));
    const op::LoraShrink shrink = {
        .x = group[0].x,
        .matrices = matrices,
        .scales = AddVector(input + ".scales", shrinks, &Pool::scales, graph_[matrices].shape.rows),
        .ranges = AddRanges(input, shrinks),
        .adapters = AdaptersSlot(),
        .out = graph_.Add({input + ".shrunk", SlotKind::kScratch, Extent::kBatch, {0, widest}})};
    std::vector<Op> ops = {shrink};
    for (size_t i = 0; i < group.size(); ++i) {
      if (std::ranges::all_of(expands[i],
                              [](const auto& entry) { return entry.second.factors.empty(); }))
        continue;
      const std::string name = graph_[group[i].weight].name;
      const SlotId out = group[i].out;
      const int64_t width = graph_.width(out);
      group[i].out =
          graph_.Add({name + ".product", SlotKind::kScratch, Extent::kBatch, {0, width}});
      ops.emplace_back(
          op::LoraExpand{group[i].out, shrink.out, AddMatrices(name + ".lora_b", expands[i], width),
                         AddRanges(name + ".lora_b", expands[i]), shrink.adapters, out});
    }
    return ops;
  }

  // The slot has room for the largest pool. Factors of different types are all widened to FP32.
  SlotId AddMatrices(const std::string& name, const PoolsByLayer& pools, int64_t width) {
    Shape shape = {0, width};
    std::set<Encoding> encodings;
    for (const auto& [layer, pool] : pools) {
      // An even number of rows fills whole 32-bit words.
      shape.rows = std::max(shape.rows, RoundUp(std::ssize(pool.scales), 2));
      for (const WeightSource& factor : pool.factors) encodings.insert(factor.encoding);
    }
    const Encoding encoding = encodings.size() == 1 ? *encodings.begin() : Encoding::kF32;
    const SlotId id = graph_.Add({name, SlotKind::kPlainMatrix, Extent::kFixed, shape, encoding});
    for (const auto& [layer, pool] : pools) {
      model_.weights[model_.TensorName(*layer, id)] = {SlotKind::kPlainMatrix,
                                                       Concatenated(pool.factors, shape, encoding)};
    }
    return id;
  }

  SlotId AddRanges(const std::string& matrices, const PoolsByLayer& pools) {
    return AddVector(matrices + ".ranges", pools, &Pool::ranges,
                     std::ssize(adapters_) * LoraRange::kFloats);
  }

  SlotId AddVector(const std::string& name, const PoolsByLayer& pools,
                   std::vector<float> Pool::* field, int64_t width) {
    const SlotId id = graph_.Add({name, SlotKind::kVector, Extent::kFixed, {1, width}});
    for (const auto& [layer, pool] : pools) {
      std::vector<float> values = pool.*field;
      values.resize(width);
      model_.weights[model_.TensorName(*layer, id)] = {SlotKind::kVector,
                                                       ConstantVector(std::move(values))};
    }
    return id;
  }

  SlotId AdaptersSlot() {
    if (!adapters_slot_)
      adapters_slot_ = graph_.Add({"adapters", SlotKind::kRequest, Extent::kBatch, {0, 1}});
    return *adapters_slot_;
  }

  RecordedModel& model_;
  Graph& graph_;
  const std::span<const Adapter> adapters_;
  std::set<const Adapter::Module*>& used_;
  std::vector<const Part*> layers_;  // Those that replay the graph.
  std::optional<SlotId> adapters_slot_;
};

}  // namespace

absl::Status AddAdapters(std::span<const Adapter> adapters, std::span<const std::string> unread,
                         RecordedModel& model) {
  model.adapters = static_cast<int>(adapters.size());
  std::set<const Adapter::Module*> used;
  for (int graph = 0; graph < std::ssize(model.graphs); ++graph) {
    RETURN_IF_ERROR(GraphAdapter(model, graph, adapters, used).Run());
  }
  for (const Adapter& adapter : adapters) {
    for (const auto& [name, module] : adapter.modules) {
      if (used.contains(&module) || std::ranges::count(unread, name) > 0) continue;
      return InvalidArgument("--lora ", adapter.name, ": expected only projections of this ",
                             model.config.architecture, " model's ", model.config.layers,
                             " layers' attention and dense MLPs, found ", Quoted(name));
    }
  }
  return absl::OkStatus();
}

}  // namespace reprise
