#include "engine/checkpoint/expert_tensors.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "engine/checkpoint/gpt_oss_tensors.h"
#include "engine/checkpoint/weight_views.h"

namespace reprise {
namespace {

std::string Numbered(const std::string& name, int expert) {
  return absl::StrReplaceAll(name, {{"#", Cat(expert)}});
}

// The name of the bias that goes with a stored matrix.
std::string BiasOf(const std::string& matrix) {
  return matrix.ends_with(".weight") ? absl::StrReplaceAll(matrix, {{".weight", ".bias"}})
                                     : matrix + "_bias";
}

}  // namespace

const ExpertNames& ExpertTensors::SpellingOf(const std::string& layer) const {
  const auto found = std::ranges::find_if(spellings_, [&](const ExpertNames& names) {
    return tensors_.Has(layer + Numbered(names.gate, 0));
  });
  return found != spellings_.end() ? *found : spellings_.front();
}

ExpertTensors::Place ExpertTensors::PlaceOf(const std::string& name) const {
  constexpr std::pair<std::string_view, std::string ExpertNames::*> kParts[] = {
      {kRouterTensor, &ExpertNames::router},
      {kExpertGatesTensor, &ExpertNames::gate},
      {kExpertUpsTensor, &ExpertNames::up},
      {kExpertDownsTensor, &ExpertNames::down}};
  const bool is_bias = name.ends_with(".bias");
  const std::string matrix = absl::StrReplaceAll(name, {{".bias", ".weight"}});
  for (const auto& [ending, part] : kParts) {
    if (experts_ == 0 || !matrix.ends_with(ending)) continue;
    const std::string layer = matrix.substr(0, matrix.size() - ending.size());
    const ExpertNames& names = SpellingOf(layer);
    const std::string stored = layer + (is_bias ? BiasOf(names.*part) : names.*part);
    if (part == &ExpertNames::router) return {stored};
    if (stored.find('#') != stored.npos && !is_bias) return {stored, Place::kTensorEach};
    Place place = {stored, Place::kStacked, Place::kAll, names.has_gpt_oss_layout, is_bias};
    if (part == &ExpertNames::down || names.gate != names.up) return place;
    const bool is_gate = part == &ExpertNames::gate;
    if (names.has_gpt_oss_layout) {
      place.rows = is_gate ? Place::kEven : Place::kOdd;
    } else {
      place.rows = is_gate ? Place::kFirstHalf : Place::kSecondHalf;
    }
    return place;
  }
  return {name};
}

std::vector<std::string> ExpertTensors::StoredNamesOf(const std::string& name) const {
  const Place place = PlaceOf(name);
  if (place.has_gpt_oss_layout && tensors_.Has(place.name + kMxfp4Codes)) {
    return {place.name + kMxfp4Codes, place.name + kMxfp4Exponents};
  }
  if (place.layout != Place::kTensorEach) return tensors_.StoredNamesOf(place.name);
  std::vector<std::string> names;
  for (int expert = 0; expert < experts_; ++expert) {
    std::ranges::move(tensors_.StoredNamesOf(Numbered(place.name, expert)),
                      std::back_inserter(names));
  }
  return names;
}

absl::StatusOr<WeightSource> ExpertTensors::JoinTensors(const std::string& name,
                                                        Shape shape) const {
  std::vector<WeightSource> each;
  for (int expert = 0; expert < experts_; ++expert) {
    const std::string stored = Numbered(name, expert);
    ASSIGN_OR_RETURN(each.emplace_back(),
                     tensors_.Find(stored, {shape.rows / experts_, shape.width}));
    if (each.back().encoding == each.front().encoding) continue;
    const std::string codes = tensors_.StoredNamesOf(stored).front();
    return Unexpected(codes, tensors_.stored().table().at(codes),
                      EncodingName(each.front().encoding), ", as the first expert has, found ",
                      EncodingName(each.back().encoding));
  }
  return Stacked(std::move(each));
}

absl::StatusOr<WeightSource> ExpertTensors::FindStacked(const Place& place, Shape shape) const {
  // A bias has a value where its matrix has a row.
  const int64_t count = place.is_bias ? shape.width : shape.rows;
  const int64_t stored_count = place.rows == Place::kAll ? count : 2 * count;
  const auto stored_index = [rows = place.rows, each = count / experts_](int64_t i) {
    if (rows == Place::kAll) return i;
    if (rows == Place::kEven || rows == Place::kOdd) return 2 * i + (rows == Place::kOdd ? 1 : 0);
    return i + i / each * each + (rows == Place::kSecondHalf ? each : 0);
  };
  if (place.is_bias) {
    ASSIGN_OR_RETURN(const WeightSource biases,
                     tensors_.Find(place.name, {experts_, stored_count / experts_}));
    return DerivedVector(biases, count, [=](const std::vector<float>& stored, int64_t i) {
      return stored[stored_index(i)];
    });
  }
  const Shape stored_shape = {stored_count, shape.width};
  ASSIGN_OR_RETURN(const WeightSource stored,
                   place.has_gpt_oss_layout
                       ? FindGptOssStack(tensors_.stored(), place.name, stored_shape, experts_)
                       : tensors_.Find(place.name, stored_shape, experts_));
  return place.rows == Place::kAll ? stored : PickedRows(stored, count, stored_index);
}

absl::StatusOr<WeightSource> ExpertTensors::Find(const std::string& name, Shape shape) const {
  const Place place = PlaceOf(name);
  if (place.layout == Place::kPlain) return tensors_.Find(place.name, shape);
  if (place.layout == Place::kTensorEach) return JoinTensors(place.name, shape);
  return FindStacked(place, shape);
}

}  // namespace reprise
