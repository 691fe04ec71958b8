#include "engine/runtime/pooler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace reprise {
namespace {

void AddRow(Pooling pooling, int position, std::span<const float> row, std::span<double> values) {
  if (pooling == Pooling::kFirst && position > 0) return;
  if (pooling == Pooling::kLast || position == 0) {
    std::ranges::copy(row, values.begin());
  } else if (pooling == Pooling::kMax) {
    // A NaN wins, so that it is noticed.
    std::ranges::transform(row, values, values.begin(), [](double x, double most) {
      return x > most || std::isnan(x) ? x : most;
    });
  } else {
    const double weight = pooling == Pooling::kWeightedMean ? position + 1 : 1;
    std::ranges::transform(row, values, values.begin(),
                           [=](double x, double sum) { return sum + weight * x; });
  }
}

double DivisorOf(Pooling pooling, double tokens) {
  if (pooling == Pooling::kMean) return tokens;
  if (pooling == Pooling::kSumOverRoot) return std::sqrt(tokens);
  return pooling == Pooling::kWeightedMean ? tokens * (tokens + 1) / 2 : 1;
}

}  // namespace

Pooler::Pooler(const EmbeddingConfig& config, int width, int tokens, std::optional<int> dimensions)
    : config_(&config),
      width_(width),
      tokens_(tokens),
      dimensions_(dimensions),
      position_(first_position()) {}

int Pooler::first_position() const {
  return config_->poolings == std::vector{Pooling::kLast} ? tokens_ - 1 : 0;
}

void Pooler::Add(std::span<const float> rows) {
  values_.resize(config_->poolings.size() * width_);
  for (; !rows.empty(); rows = rows.subspan(width_), ++position_) {
    for (size_t i = 0; i < config_->poolings.size(); ++i) {
      AddRow(config_->poolings[i], position_, rows.first(width_),
             std::span(values_).subspan(i * width_, width_));
    }
  }
}

std::vector<float> Pooler::Finish() {
  std::vector<double> values = std::exchange(values_, {});
  if (dimensions_) values.resize(*dimensions_);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] /= DivisorOf(config_->poolings[i / width_], tokens_);
  constexpr double kLeastLength = 1e-12;  // As in PyTorch's normalize.
  const double length =
      std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  const double divisor = config_->normalizes ? std::max(length, kLeastLength) : 1;
  if (!dimensions_ && config_->dimensions)
    values.resize(std::min<size_t>(values.size(), *config_->dimensions));
  std::vector<float> embedding(values.size());
  std::ranges::transform(values, embedding.begin(), [=](double value) { return value / divisor; });
  return embedding;
}

}  // namespace reprise
