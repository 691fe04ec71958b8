#include "engine/checkpoint/text_model.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_replace.h"

namespace reprise {
namespace {

constexpr char kNesting[] = "language_model.";

bool IsNested(const std::string& name) { return name.find(kNesting) != name.npos; }

}  // namespace

TextModelNames::TextModelNames(const TensorTable& tensors)
    : has_towers_(std::ranges::any_of(tensors, IsNested, &TensorTable::value_type::first)) {}

std::optional<std::string> TextModelNames::operator()(const std::string& stored_name) const {
  const bool is_outside_towers =
      stored_name.starts_with("lm_head.") || stored_name.starts_with("mtp.");
  if (has_towers_ && !IsNested(stored_name) && !is_outside_towers) return std::nullopt;
  const std::string name = absl::StrReplaceAll(stored_name, {{kNesting, ""}});
  constexpr std::array kDecoderParts = {"embed_tokens", "layers.", "norm.", "per_layer_"};
  const bool is_bare =
      std::ranges::any_of(kDecoderParts, [&](const char* part) { return name.starts_with(part); });
  return is_bare ? "model." + name : name;
}

}  // namespace reprise
