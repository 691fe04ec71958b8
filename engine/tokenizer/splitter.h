// One stage of pre-tokenization: cuts text into the words that merges cannot cross.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace reprise {

class Splitter {
 public:
  // `pattern` is a regular expression, as tokenizer.json writes it.
  static absl::StatusOr<Splitter> Create(std::string_view pattern);

  // Cuts each of `texts`, which are valid UTF-8, into the matches and the gaps between them.
  absl::StatusOr<std::vector<std::string_view>> Split(
      const std::vector<std::string_view>& texts) const;

 private:
  using Code = std::shared_ptr<pcre2_real_code_8>;
  explicit Splitter(Code code) : code_(std::move(code)) {}

  Code code_;
};

}  // namespace reprise
