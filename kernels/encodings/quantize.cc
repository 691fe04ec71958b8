#include "kernels/encodings/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace reprise {
namespace {

constexpr int kGroup = 32;
using Group = std::span<const float, kGroup>;

// NaN if any value is, since NaN's bits lie above infinity's.
float LargestMagnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7fffffff);
  }
  return std::bit_cast<float>(largest);
}

// The nearest whole number from `low` to `high`. NaN gives `low`.
int Nearest(float value, float low, float high) {
  const float clamped = std::min(high, std::max(low, value));
  return static_cast<int>(clamped + (0.5F - low)) + static_cast<int>(low);
}

float Inverse(float scale) { return scale > 0 ? 1 / scale : 0; }

// Rounds up, so that the largest code still reaches the value that the scale was made for.
uint16_t F16AtLeast(float scale) {
  const uint16_t nearest = FloatToF16(scale);
  return nearest + (F16ToFloat(nearest) < scale);
}

// The sixteen values, scale * code - depth, that a group of Q4_K can take. `depth` is how far the
// lowest of them lies below zero: the negated offset.
struct Grid {
  float scale = 0;
  float depth = 0;
};

int CodeOf(float value, float depth, float inverse_scale) {
  return Nearest((value + depth) * inverse_scale, 0, 15);
}

// Fits a Grid to one group of values by weighted least squares. The error of a large value counts
// for more.
class GroupFitter {
 public:
  explicit GroupFitter(Group values) : values_(values) {
    float squares = 0;
    for (const float value : values) squares += value * value;
    for (int i = 0; i < kGroup; ++i) {
      importance_[i] = std::sqrt(squares / kGroup) + std::abs(values[i]);
      sum_ += importance_[i];
      sum_x_ += importance_[i] * values[i];
    }
  }

  // Starts from grids a little narrower and wider than the values' range.
  Grid Best() const {
    const auto [lowest, highest] = std::ranges::minmax(values_);
    const float depth = std::max(-lowest, 0.0F);
    Fit best{{(highest + depth) / 15, depth}};
    for (const float steps : {14.4F, 14.7F, 15.0F, 15.3F, 15.6F, 15.9F}) {
      const Fit fit = Refit({(highest + depth) / steps, depth});
      if (fit.explained > best.explained) best = fit;
    }
    return best.grid;
  }

  float Error(Grid grid) const {
    const float inverse = Inverse(grid.scale);
    float error = 0;
    for (int i = 0; i < kGroup; ++i) {
      const float miss =
          grid.scale * CodeOf(values_[i], grid.depth, inverse) - grid.depth - values_[i];
      error += importance_[i] * miss * miss;
    }
    return error;
  }

 private:
  struct Fit {
    Grid grid;
    float explained = 0;  // The values' weighted sum of squares minus the error: more is better.
  };

  // Assigns codes with `grid`, and returns the least-squares grid for those codes. If Q4_K cannot
  // store that grid, the result has `explained` 0.
  Fit Refit(Grid grid) const {
    const float inverse = Inverse(grid.scale);
    float sum_c = 0;
    float sum_cc = 0;
    float sum_cx = 0;
    for (int i = 0; i < kGroup; ++i) {
      const float code = CodeOf(values_[i], grid.depth, inverse);
      sum_c += importance_[i] * code;
      sum_cc += importance_[i] * code * code;
      sum_cx += importance_[i] * code * values_[i];
    }
    const float determinant = sum_ * sum_cc - sum_c * sum_c;
    if (determinant <= 0) return {};
    const Grid fit{(sum_ * sum_cx - sum_c * sum_x_) / determinant,
                   (sum_c * sum_cx - sum_cc * sum_x_) / determinant};
    if (fit.scale <= 0 || fit.depth < 0) return {};
    return {fit, fit.scale * sum_cx - fit.depth * sum_x_};
  }

  Group values_;
  std::array<float, kGroup> importance_;
  float sum_ = 0;    // Of the importances.
  float sum_x_ = 0;  // Of importance * value.
};

// Rounds the scale and depth of `ideal` up or down to 6-bit multiples of the block's units, and
// stores whichever of the four combinations fits the group best.
void StoreFactors(const GroupFitter& fitter, Grid ideal, int group, block::SixBitFactors& factors) {
  const Grid unit{F16ToFloat(factors.scale_unit), F16ToFloat(factors.offset_unit)};
  int scale = 0;
  int depth = 0;
  float least = std::numeric_limits<float>::infinity();
  for (const float scale_side : {-0.5F, 0.5F}) {
    for (const float depth_side : {-0.5F, 0.5F}) {
      const int scales = Nearest(ideal.scale * Inverse(unit.scale) + scale_side, 0, 63);
      const int depths = Nearest(ideal.depth * Inverse(unit.depth) + depth_side, 0, 63);
      const float error = fitter.Error({scales * unit.scale, depths * unit.depth});
      if (error < least) {
        least = error;
        scale = scales;
        depth = depths;
      }
    }
  }
  if (group < 4) {
    factors.packed[group] |= scale;
    factors.packed[group + 4] |= depth;
  } else {
    factors.packed[group - 4] |= (scale >> 4) << 6;
    factors.packed[group] |= (depth >> 4) << 6;
    factors.packed[group + 4] = (depth & 15) << 4 | (scale & 15);
  }
}

}  // namespace

block::Q8_0 QuantizeQ8_0(std::span<const float, block::Q8_0::kValues> values) {
  block::Q8_0 block{.scale = F16AtLeast(LargestMagnitude(values) / 127)};
  const float inverse = Inverse(block.Scale(0));
  for (int i = 0; i < kGroup; ++i) {
    block.codes[i] = Nearest(values[i] * inverse, -127, 127);
  }
  return block;
}

block::Q4_K QuantizeQ4_K(std::span<const float, block::Q4_K::kValues> values) {
  constexpr int kGroups = block::Q4_K::kValues / kGroup;
  const auto group_of = [&](size_t group) {
    return values.subspan(group * kGroup).first<kGroup>();
  };
  block::Q4_K block{};
  if (const float largest = LargestMagnitude(values); !std::isfinite(largest)) {
    block.scale_unit = FloatToF16(largest);
    return block;
  }

  std::array<Grid, kGroups> grids;
  std::ranges::generate(grids,
                        [&, group = 0]() mutable { return GroupFitter(group_of(group++)).Best(); });
  block.scale_unit = F16AtLeast(std::ranges::max(grids, {}, &Grid::scale).scale / 63);
  block.offset_unit = F16AtLeast(std::ranges::max(grids, {}, &Grid::depth).depth / 63);

  for (int group = 0; group < kGroups; ++group) {
    const Group x = group_of(group);
    StoreFactors(GroupFitter(x), grids[group], group, block);
    const float depth = -block.Offset(group);
    const float inverse = Inverse(block.Scale(group));
    for (int i = 0; i < kGroup; ++i) {
      block.low[group / 2 * kGroup + i] |= CodeOf(x[i], depth, inverse) << (group % 2 * 4);
    }
  }
  return block;
}

float QuantizeFp8(std::span<const float> values, uint8_t* codes) {
  const float scale = LargestMagnitude(values) / kLargestE4m3;
  const float divisor = scale > 0 ? scale : 1;
  std::ranges::transform(values, codes, [=](float value) { return FloatToE4m3(value / divisor); });
  return scale;
}

block::Fp8Block QuantizeFp8Block(std::span<const float, block::Fp8Block::kValues> values) {
  block::Fp8Block block{};
  block.scale = QuantizeFp8(values, block.codes.data());
  return block;
}

}  // namespace reprise
