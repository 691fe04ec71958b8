#include "engine/checkpoint/expert_tensors.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

std::string Numbered(const std::string& name, int expert) {
  return absl::StrReplaceAll(name, {{"#", Cat(expert)}});
}

// Reads rows [first_row, first_row + rows) of one expert's matrix.
using ReadExpert =
    std::function<absl::Status(int64_t expert, int64_t first_row, int64_t rows, std::byte* out)>;

WeightSource Stack(Shape shape, Encoding encoding, int experts, ReadExpert read_expert) {
  WeightSource stack{shape, encoding};
  stack.read = [read_expert = std::move(read_expert), each = shape.rows / experts,
                row_bytes = stack.row_bytes()](int64_t first_row, int64_t rows, std::byte* out) {
    for (int64_t row = first_row; row < first_row + rows;) {
      const int64_t count = std::min(each - row % each, first_row + rows - row);
      RETURN_IF_ERROR(
          read_expert(row / each, row % each, count, out + (row - first_row) * row_bytes));
      row += count;
    }
    return absl::OkStatus();
  };
  return stack;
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
  for (const auto& [ending, part] : kParts) {
    if (experts_ == 0 || !name.ends_with(ending)) continue;
    const std::string layer = name.substr(0, name.size() - ending.size());
    const ExpertNames& names = SpellingOf(layer);
    const std::string stored = layer + names.*part;
    if (part == &ExpertNames::router) return {stored, Place::kPlain};
    if (stored.find('#') != stored.npos) return {stored, Place::kTensorEach};
    if (part == &ExpertNames::down || names.gate != names.up) return {stored, Place::kStacked};
    return {stored, part == &ExpertNames::gate ? Place::kFirstHalves : Place::kSecondHalves};
  }
  return {name, Place::kPlain};
}

std::vector<std::string> ExpertTensors::StoredNamesOf(const std::string& name) const {
  const Place place = PlaceOf(name);
  if (place.layout != Place::kTensorEach) return {place.name};
  std::vector<std::string> names;
  names.reserve(experts_);
  for (int expert = 0; expert < experts_; ++expert) names.push_back(Numbered(place.name, expert));
  return names;
}

absl::StatusOr<WeightSource> ExpertTensors::JoinTensors(const std::string& name,
                                                        Shape shape) const {
  const auto each = std::make_shared<std::vector<WeightSource>>();
  for (int expert = 0; expert < experts_; ++expert) {
    const std::string stored = Numbered(name, expert);
    ASSIGN_OR_RETURN(each->emplace_back(),
                     tensors_.Find(stored, {shape.rows / experts_, shape.width}));
    if (each->back().encoding == each->front().encoding) continue;
    return InvalidArgument(tensors_.table().at(stored).file->path(), ": ", stored, ": expected ",
                           EncodingName(each->front().encoding),
                           ", as the first expert has, found ",
                           EncodingName(each->back().encoding));
  }
  return Stack(shape, each->front().encoding, experts_,
               [each](int64_t expert, int64_t first_row, int64_t rows, std::byte* out) {
                 return (*each)[expert].read(first_row, rows, out);
               });
}

absl::StatusOr<WeightSource> ExpertTensors::Find(const std::string& name, Shape shape) const {
  const Place place = PlaceOf(name);
  if (place.layout == Place::kPlain) return tensors_.Find(place.name, shape);
  if (place.layout == Place::kTensorEach) return JoinTensors(place.name, shape);
  if (place.layout == Place::kStacked) return tensors_.Find(place.name, shape, experts_);
  ASSIGN_OR_RETURN(const WeightSource both,
                   tensors_.Find(place.name, {2 * shape.rows, shape.width}, experts_));
  const int64_t each = shape.rows / experts_;
  const int64_t skipped = place.layout == Place::kSecondHalves ? each : 0;
  return Stack(shape, both.encoding, experts_,
               [=](int64_t expert, int64_t first_row, int64_t rows, std::byte* out) {
                 return both.read(2 * each * expert + skipped + first_row, rows, out);
               });
}

}  // namespace reprise
