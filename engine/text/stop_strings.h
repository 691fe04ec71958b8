// Ends a stream of text before the first of a request's stop strings.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops);

  void Add(std::string_view text, std::string& out);
  void Finish(std::string& out);

  const std::optional<std::string>& matched() const { return matched_; }

 private:
  std::optional<std::string> matched_;
};

}  // namespace reprise
