#include "engine/verify/error_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <variant>

#include "engine/backend/reference/dot.h"
#include "engine/backend/reference/integer_runs.h"
#include "engine/backend/reference/ops.h"
#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/verify/coarse_rounding.h"
#include "engine/verify/delta_net_errors.h"

namespace reprise::verify {
namespace {

using reference::Dot;
using reference::RowPlace;
using Floats = std::span<const float>;

constexpr float kDeviations = 3;
constexpr int kF16Bits = 11, kF32Bits = 24;

std::vector<float> Squares(Floats values) {
  std::vector<float> squares(values.size());
  std::ranges::transform(values, squares.begin(), Square);
  return squares;
}

// The variance from rounding `value` to `bits` significant bits. F16 keeps fewer bits below 2^-14.
float RoundingVariance(float value, int bits) {
  const float smallest = bits == kF16Bits ? 0x1p-14F : 0;
  return Square(std::max(std::abs(value), smallest) / (1 << bits));
}

bool SurvivesRounding(float value, int bits) {
  const uint32_t lost = std::bit_cast<uint32_t>(value) & ((1U << (kF32Bits - bits)) - 1);
  return lost == 0 && (value == 0 || std::abs(value) >= 0x1p-14F);
}

// The variance of an FP32 sum of `terms` terms, relative to the square of its partial sums. Tensor
// cores truncate, so their errors all have one sign and grow with the length, not only with its
// root.
float SumVariance(int64_t terms) { return Square(kUnit * (4 + std::sqrt(terms) + terms / 8.0F)); }

// The variances of a row of decoded weights that are rounded to `bits`. A back end may also sum a
// group's codes and its offset separately, and those sums are as large as if each weight were the
// largest of its group.
std::vector<float> QuantizedVariances(Floats weights, int bits) {
  constexpr size_t kGroup = 32;
  std::vector<float> variances(weights.size());
  for (size_t first = 0; first < weights.size(); first += kGroup) {
    const float largest = reference::LargestMagnitude(weights.subspan(first, kGroup));
    for (size_t i = first; i < first + kGroup; ++i) {
      variances[i] = RoundingVariance(weights[i], bits) + kGroup * Square(4 * kUnit * largest);
    }
  }
  return variances;
}

// The variance of a dot product, relative to its square, from decoded weights that share a scale.
// Their rounding errors are not independent, and can move the whole sum by one part in 2^bits. That
// is a bound, so it counts once in the tolerance. Files may repeat a row's scale in Int4's groups.
float SharedScaleVariance(Encoding encoding, int bits) {
  using enum Encoding;
  const bool is_int4 = encoding == kInt4G32 || encoding == kInt4G64 || encoding == kInt4G128;
  if (!is_int4 && !IsFp8(encoding) && encoding != kNvfp4) return 0;
  return Square(std::ldexp(1 / kDeviations, -bits));
}

// Computes the variance of each op's result from those of its operands. A local named `of_x` is the
// variance of x.
class Propagation {
 public:
  Propagation(const Graph& graph, const StepBatch& batch, const SlotRows& inputs,
              const SlotRows& results, const SlotRows& weights, const SlotWeights& sources,
              const Rounding& rounding, ErrorModel::Cache& cache, SlotRows& variances)
      : graph_(graph),
        batch_(batch),
        inputs_(inputs),
        results_(results),
        weights_(weights),
        sources_(sources),
        rounding_(rounding),
        cache_(cache),
        variances_(variances) {}

  void operator()(const op::Embed&) const {}
  void operator()(const op::Sample&) const {}

  void operator()(const op::GatherOutputs& o) const {
    for (int64_t r = 0; r < Values(o.out).count; ++r) {
      std::ranges::copy(Variances(o.x)[batch_.outputs[r].row], Variances(o.out)[r].begin());
    }
  }

  void operator()(const op::RmsNorm& o) const {
    const Floats weight = weights_.at(o.weight)[0];
    const size_t n = weight.size();
    const float* out = Values(o.out).values.data();
    float* variance = Variances(o.out).values.data();
    for (size_t start = 0; start < Values(o.x).values.size(); start += n) {
      const Floats x = Floats(Values(o.x).values).subspan(start, n);
      const Floats x_variance = Floats(Variances(o.x).values).subspan(start, n);
      const float squares = Dot(x, x) + n * o.epsilon;
      const float of_scale =
          Dot(Squares(x), x_variance) / squares / squares + Square(kUnit * (8 + std::sqrt(n)));
      for (size_t i = 0; i < n; ++i) {
        variance[start + i] =
            Square(weight[i]) * n / squares * x_variance[i] + Square(out[start + i]) * of_scale;
      }
    }
  }

  void operator()(const op::Linear& o) const {
    const ProductModel product(*this, o.x, o.weight);
    const Rows& out = Values(o.out);
    for (int64_t n = 0; n < out.width; ++n) {
      const ProductModel::WeightRow weights = product.WeightRowAt(n);
      const float bias = o.bias ? weights_.at(*o.bias)[0][n] : 0;
      for (int64_t r = 0; r < out.count; ++r) {
        Variances(o.out)[r][n] = product.Variance(r, weights, out[r][n], bias);
      }
    }
  }

  void operator()(const op::ExpertLinear& o) const {
    const ExpertShape shape(graph_, o);
    const ProductModel product(*this, o.x, o.weights);
    for (const auto& [expert, choices] :
         reference::ChoicesByExpert(shape, Values(o.routes).values)) {
      for (int64_t n = 0; n < shape.columns; ++n) {
        const ProductModel::WeightRow weights = product.WeightRowAt(expert * shape.columns + n);
        const float bias = o.biases ? weights_.at(*o.biases)[0][expert * shape.columns + n] : 0;
        for (const int64_t choice : choices) {
          const int64_t at = choice * shape.columns + n;
          Variances(o.out).values[at] = product.Variance(choice / shape.choices_per_input, weights,
                                                         Values(o.out).values[at], bias);
        }
      }
    }
  }

  // No bound covers a near tie between experts, so the logits must be exact inputs. The experts'
  // numbers are then exact too.
  void operator()(const op::Route& o) const {
    for (int64_t r = 0; r < Values(o.out).count; ++r) {
      const auto [least, most] = std::ranges::minmax(Values(o.logits)[r]);
      const float units = 2 * (4 + most - least) + std::sqrt(graph_.width(o.logits));
      for (int i = o.chosen; i < 2 * o.chosen; ++i) {
        Variances(o.out)[r][i] = Square(Values(o.out)[r][i] * units * kUnit);
      }
    }
  }

  void operator()(const op::Permute& o) const {
    for (int64_t r = 0; r < Values(o.out).count; ++r) {
      reference::PermuteRow(PermuteShape(graph_, o), weights_.at(o.order)[0],
                            o.routes ? Values(*o.routes)[r] : Floats(), Variances(o.x)[r],
                            Variances(o.out)[r]);
    }
  }

  void operator()(const op::Combine& o) const {
    const int64_t chosen = graph_.width(o.routes) / 2;
    const int64_t width = graph_.width(o.out);
    for (int64_t r = 0; r < Values(o.out).count; ++r) {
      for (int64_t i = 0; i < chosen * width; ++i) {
        const float x = Values(o.x)[r][i];
        const float weight = Values(o.routes)[r][chosen + i / width];
        Variances(o.out)[r][i % width] += Square(weight) * Variances(o.x)[r][i] +
                                          Square(x) * Variances(o.routes)[r][chosen + i / width] +
                                          Square(weight * x) * SumVariance(chosen);
      }
    }
  }

  void operator()(const op::Scale& o) const {
    const Floats x_variance = Variances(o.x).values, out = Values(o.out).values;
    std::vector<float>& variance = Variances(o.out).values;
    const float factor = o.factor * (o.weight ? weights_.at(*o.weight)[0][0] : 1);
    for (size_t i = 0; i < out.size(); ++i) {
      variance[i] = Square(factor) * x_variance[i] + Square(2 * kUnit * out[i]);
    }
  }

  // The slope is at most 1. A tanh made from an exponential has an absolute error, even near 0.
  void operator()(const op::SoftCap& o) const {
    std::ranges::transform(Variances(o.x).values, Variances(o.out).values.begin(),
                           [&](float of_x) { return of_x + Square(3 * kUnit * o.cap); });
  }

  // Sines and cosines are within a few units, however large the angle is.
  void operator()(const op::Rope& o) const {
    const size_t half = graph_.width(o.frequencies);
    const Floats x = Values(o.x).values;
    const Floats x_variance = Variances(o.x).values;
    std::vector<float>& variance = Variances(o.out).values;
    for (size_t head = 0; head < x.size(); head += 2 * half) {
      for (size_t i = head; i < head + half; ++i) {
        variance[i] = variance[i + half] =
            std::max(x_variance[i], x_variance[i + half]) +
            Square(4 * kUnit * (std::abs(x[i]) + std::abs(x[i + half])));
      }
    }
  }

  void operator()(const op::KvWrite& o) const {
    const std::vector<RowPlace> places = reference::PlacesOf(batch_, o.window);
    for (int64_t r = 0; r < std::ssize(places); ++r) {
      const int64_t index = places[r].CacheIndex(places[r].position);
      const int64_t size = graph_.width(o.pool);
      Store(o.key, r, size, cache_.keys[index], cache_.key_variances[index]);
      Store(o.value, r, size, cache_.values[index], cache_.value_variances[index]);
    }
  }

  void operator()(const op::Attention& o) const {
    const int64_t size = graph_.width(o.pool);
    const int64_t group = graph_.width(o.query) / cache_.keys.width;
    const std::vector<RowPlace> places = reference::PlacesOf(batch_, o.window);
    for (int64_t r = 0; r < std::ssize(places); ++r) {
      for (int64_t head = 0; head * size < graph_.width(o.query); ++head) {
        Attend(o, r, places[r], head * size, head / group * size);
      }
    }
  }

  void operator()(const op::DeltaNet& o) const {
    const reference::DeltaNetOperands operands{o.heads,
                                               Values(o.channels).values,
                                               Values(o.gates).values,
                                               weights_.at(o.taps)[0],
                                               weights_.at(o.decay_rates)[0],
                                               weights_.at(o.step_biases)[0]};
    DeltaNetVariances(operands, batch_, inputs_.at(o.states), Variances(o.states),
                      Variances(o.out));
  }

  // It only copies, and it is checked on exact inputs.
  void operator()(const op::PreviousRow&) const {}

  void operator()(const op::LoraShrink& o) const {
    const float of_sum = SumVariance(graph_.width(o.x));
    for (int64_t r = 0; const RowPlace& place : reference::PlacesOf(batch_)) {
      const LoraRange range = LoraRange::Of(weights_.at(o.ranges).values.data(), place.adapter);
      const std::vector<float> x_squares = Squares(Values(o.x)[r]);
      for (int i = 0; i < range.rank; ++i) {
        const std::vector<float> squares = Squares(weights_.at(o.matrices)[range.first_row + i]);
        const float of_terms = Dot(squares, Variances(o.x)[r]) + Dot(squares, x_squares) * of_sum;
        Variances(o.out)[r][i] = Square(weights_.at(o.scales)[0][range.first_row + i]) * of_terms +
                                 Square(Values(o.out)[r][i]) * of_sum;
      }
      ++r;
    }
  }

  void operator()(const op::LoraExpand& o) const {
    Variances(o.out) = Variances(o.y);
    for (int64_t r = 0; const RowPlace& place : reference::PlacesOf(batch_)) {
      const LoraRange range = LoraRange::Of(weights_.at(o.ranges).values.data(), place.adapter);
      const float of_sum = SumVariance(range.rank);
      const std::span<float> variance = Variances(o.out)[r];
      for (int i = 0; i < range.rank; ++i) {
        const int at = range.first_value + i;
        const float of_factor =
            Variances(o.shrunk)[r][at] + Square(Values(o.shrunk)[r][at]) * of_sum;
        const Floats weights = weights_.at(o.matrices)[range.first_row + i];
        for (size_t n = 0; n < variance.size(); ++n) variance[n] += Square(weights[n]) * of_factor;
      }
      for (size_t n = 0; range.rank > 0 && n < variance.size(); ++n) {
        variance[n] += (Square(Values(o.y)[r][n]) + Square(Values(o.out)[r][n])) * of_sum;
      }
      ++r;
    }
  }

  // The sigmoid's slope is at most 1/4.
  void operator()(const op::SigmoidGate& o) const {
    const int64_t run = graph_.width(o.x) / graph_.width(o.gate);
    const Floats gate = Values(o.gate).values, x = Values(o.x).values, out = Values(o.out).values;
    for (size_t i = 0; i < out.size(); ++i) {
      Variances(o.out).values[i] = Square(x[i] / 4) * Variances(o.gate).values[i / run] +
                                   Variances(o.x).values[i] +
                                   Square(out[i] * 2 * kUnit * (4 + std::abs(gate[i / run])));
    }
  }

  // A fast exponential's error, in units of the last place, grows with the size of its argument.
  void operator()(const op::Gate& o) const {
    const Gating& by = o.gating;
    const Floats gate = Values(o.gate).values, gate_variance = Variances(o.gate).values;
    const Floats up = Values(o.up).values, up_variance = Variances(o.up).values;
    const Floats out = Values(o.out).values;
    std::vector<float>& variance = Variances(o.out).values;
    for (size_t i = 0; i < out.size(); ++i) {
      const float g = std::min(gate[i], by.limit);
      const float logit = g * (by.slope + by.cubic * g * g);
      const float sigmoid = 1 / (1 + std::exp(-logit));
      const float logit_slope = by.slope + 3 * by.cubic * g * g;
      // The second term allows for curvature where the slope itself is near zero.
      const float slope = std::abs(sigmoid * (1 + g * (1 - sigmoid) * logit_slope)) +
                          by.slope * std::sqrt(gate_variance[i]);
      const float most_up = std::abs(std::clamp(up[i], -by.limit, by.limit) + by.up_offset) +
                            ToleranceOf(up_variance[i]);
      variance[i] = Square(slope * most_up) * gate_variance[i] +
                    Square(g * sigmoid) * up_variance[i] +
                    Square(out[i] * 2 * kUnit * (4 + std::abs(logit)));
    }
  }

  void operator()(const op::Add& o) const {
    const Floats a = Variances(o.a).values, b = Variances(o.b).values, out = Values(o.out).values;
    std::vector<float>& variance = Variances(o.out).values;
    for (size_t i = 0; i < out.size(); ++i) variance[i] = a[i] + b[i] + Square(2 * kUnit * out[i]);
  }

  // Graphs come here unfused.
  void operator()(const op::FusedLinear&) const { REPRISE_CHECK(false); }
  void operator()(const op::FusedExpertLinear&) const { REPRISE_CHECK(false); }
  void operator()(const op::FusedRopeKvWrite&) const { REPRISE_CHECK(false); }

 private:
  // The variances of dot products between a slot's inputs and a matrix's rows.
  class ProductModel {
   public:
    struct WeightRow {
      std::vector<float> squares;
      std::vector<float> variances;  // Empty unless the weights are quantised.
    };

    ProductModel(const Propagation& all, SlotId x, SlotId matrix)
        : weights_(all.weights_.at(matrix)),
          encoding_(all.sources_.at(matrix).encoding),
          weight_bits_(all.rounding_.RoundsToIntegers(encoding_)
                           ? kF32Bits
                           : all.rounding_.BitsWith(encoding_)),
          of_sum_(SumVariance(weights_.width)),
          of_scale_(SharedScaleVariance(encoding_, weight_bits_)),
          x_squares_(Squares(all.Values(x).values)),
          terms_(all.ActivationVariances(x, encoding_).values) {
      for (size_t i = 0; i < terms_.size(); ++i) terms_[i] += x_squares_[i] * of_sum_;
    }

    WeightRow WeightRowAt(int64_t row) const {
      return {Squares(weights_[row]), IsQuantized(encoding_)
                                          ? QuantizedVariances(weights_[row], weight_bits_)
                                          : std::vector<float>()};
    }

    // An input is as wide as the matrix.
    float Variance(int64_t input, const WeightRow& row, float result, float bias) const {
      const auto of_input = [&](Floats all) {
        return all.subspan(input * weights_.width, weights_.width);
      };
      return Dot(of_input(terms_), row.squares) + (Square(result) + Square(bias)) * of_sum_ +
             (of_scale_ > 0 ? Square(result - bias) * of_scale_ : 0) +
             (row.variances.empty() ? 0 : Dot(of_input(x_squares_), row.variances));
    }

   private:
    const Rows& weights_;
    const Encoding encoding_;
    const int weight_bits_;
    const float of_sum_;
    const float of_scale_;
    const std::vector<float> x_squares_;
    std::vector<float> terms_;  // What each term adds to the variance, for a weight of 1.
  };

  // Attention for one head of one row. The head starts at column `start` of the row, and its KV
  // head at column `kv_start` of the cache.
  void Attend(const op::Attention& o, int64_t row, const RowPlace& place, int64_t start,
              int64_t kv_start) const {
    const int64_t size = graph_.width(o.pool);
    const auto cached = [&](const Rows& rows, int32_t position) {
      return rows[place.CacheIndex(position)].subspan(kv_start, size);
    };
    const Floats query = Values(o.query)[row].subspan(start, size);
    const std::vector<float> query_squares = Squares(query);
    std::vector<float> query_variance(size);
    RoundForAttention(query, Variances(o.query)[row].subspan(start, size), query_variance);

    const int32_t first = place.FirstSeen(o);
    std::vector<float> scores(place.position + 1 - first);
    for (int32_t p = first; p <= place.position; ++p) {
      scores[p - first] = o.scale * Dot(query, cached(cache_.keys, p));
    }
    const float largest = std::ranges::max(scores);
    const float above_largest = o.sinks ? weights_.at(*o.sinks)[0][start / size] - largest : 0;
    const float sink_weight = o.sinks ? std::exp(std::min(above_largest, 80.0F)) : 0;
    float sum = sink_weight;
    for (const float score : scores) sum += std::exp(score - largest);

    const Floats out = Values(o.out)[row].subspan(start, size);
    const std::span<float> variance = Variances(o.out)[row].subspan(start, size);
    const float of_dot = SumVariance(size);
    const float of_sum = SumVariance(std::ssize(scores));
    for (int32_t p = first; p <= place.position; ++p) {
      const float score = scores[p - first];
      const float of_score =
          Square(o.scale) * (Dot(query_squares, cached(cache_.key_variances, p)) +
                             Dot(Squares(cached(cache_.keys, p)), query_variance)) +
          (1 + Square(score) + Square(largest)) * of_dot;
      const float weight = std::exp(score - largest);
      const float share = Square(weight / sum);
      // An error in a position's probability pulls the result toward that position's value.
      // Rounding the probability also scales the value.
      const float scaling =
          RoundingVariance(weight, rounding_.attention) / Square(sum) + share * of_sum;
      const float pull = share * Square(std::expm1(ToleranceOf(of_score)) / kDeviations) + scaling;
      const Floats value = cached(cache_.values, p);
      const Floats value_variance = cached(cache_.value_variances, p);
      for (int64_t i = 0; i < size; ++i) {
        variance[i] += pull * Square(value[i] - out[i]) + scaling * Square(value[i]) +
                       share * value_variance[i];
      }
    }
    const float of_sink =
        Square(sink_weight / sum * 2 * kUnit * (4 + std::abs(above_largest) + std::abs(largest)));
    for (int64_t i = 0; i < size; ++i) variance[i] += Square(out[i]) * (of_sum + of_sink);
  }

  // Copies a row of keys or values, and their variances, into the model's cache.
  void Store(SlotId id, int64_t row, int64_t head_size, std::span<float> numbers,
             std::span<float> variances) const {
    std::ranges::copy(Values(id)[row], numbers.begin());
    std::ranges::copy(Variances(id)[row], variances.begin());
    if (rounding_.kv_cache_type != KvCacheType::kFp8)
      return RoundForAttention(numbers, variances, variances);
    for (size_t i = 0; i < numbers.size(); i += head_size) {
      RoundToFp8(numbers.subspan(i, head_size), variances.subspan(i, head_size));
    }
  }

  void RoundForAttention(Floats values, Floats variances, std::span<float> result) const {
    for (size_t i = 0; i < values.size(); ++i) {
      result[i] = variances[i] + RoundingVariance(values[i], rounding_.attention);
    }
  }

  // The variances of a slot's rows, after the rounding for a matmul with weights of `encoding`.
  Rows ActivationVariances(SlotId id, Encoding encoding) const {
    const Floats x = Values(id).values;
    Rows result = Variances(id);
    const std::span<float> variances = result.values;
    if (const size_t run = rounding_.integer_run; rounding_.RoundsToIntegers(encoding)) {
      for (size_t i = 0; i < x.size(); i += run) {
        RoundToIntegers(x.subspan(i, run), rounding_, variances.subspan(i, run));
      }
      return result;
    }
    const int bits = rounding_.BitsWith(encoding);
    for (size_t i = 0; i < x.size(); ++i) {
      const bool exact = variances[i] == 0 && SurvivesRounding(x[i], bits);
      if (!exact) variances[i] += RoundingVariance(x[i], bits);
    }
    return result;
  }

  const Rows& Values(SlotId id) const {
    return (results_.contains(id) ? results_ : inputs_).at(id);
  }
  Rows& Variances(SlotId id) const { return variances_.at(id); }

  const Graph& graph_;
  const StepBatch& batch_;
  const SlotRows& inputs_;
  const SlotRows& results_;
  const SlotRows& weights_;
  const SlotWeights& sources_;
  const Rounding& rounding_;
  ErrorModel::Cache& cache_;
  SlotRows& variances_;
};

}  // namespace

// The floor stands in for variances too small for a float.
float ToleranceOf(float variance) { return kDeviations * std::sqrt(variance) + 1e-15F; }

float LogprobTolerance(std::span<const float> logits, float logprob) {
  const float sizes = std::abs(logprob) + std::abs(std::ranges::max(logits));
  return kDeviations * kUnit * (16 + sizes + std::sqrt(logits.size()));
}

ErrorModel::ErrorModel(const Rounding& rounding, Shape heads, int pages) : rounding_(rounding) {
  const Rows empty(int64_t{pages} * kPageTokens, heads.rows * heads.width);
  cache_ = {empty, empty, empty, empty};
}

absl::StatusOr<SlotRows> ErrorModel::Variances(const Graph& graph, const SlotWeights& weights,
                                               const StepBatch& batch, const SlotRows& inputs,
                                               const SlotRows& results) {
  SlotRows decoded, variances;
  for (const auto& [id, source] : weights) {
    if (!graph.LifetimeOf(id)) continue;
    ASSIGN_OR_RETURN(decoded[id], ToRows(source));
  }
  for (const SlotRows* slots : {&inputs, &results}) {
    for (const auto& [id, rows] : *slots) variances.try_emplace(id, rows.count, rows.width);
  }
  const Propagation propagation(graph, batch, inputs, results, decoded, weights, rounding_, cache_,
                                variances);
  for (const Op& op : graph.ops) std::visit(propagation, op);
  return variances;
}

}  // namespace reprise::verify
