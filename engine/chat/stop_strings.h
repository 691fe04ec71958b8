// Ends a stream of text before the earliest of a request's stop strings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

// The result depends on the text alone, not on how it is cut into pieces. For that reason a match
// is not reported while a longer stop string that began before it may still complete.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops);

  // Appends to `out` the text that can no longer be part of a stop string.
  void Add(std::string_view text, std::string& out);
  // A special token is never output, so it takes part in matching only for the stop strings that
  // contain its whole `name`.
  bool AnyContains(std::string_view name) const;
  void AddSpecialToken(std::string_view name, std::string& out);
  // Appends the held-back text, up to any match that was not yet reported. No later match can begin
  // in the text added so far.
  void Flush(std::string& out);

  const std::optional<std::string>& matched() const { return matched_; }

 private:
  // A Knuth-Morris-Pratt search for one string.
  struct Search {
    explicit Search(std::string text);
    // The value of `progress` after `byte`, if it was `length` before.
    size_t Advance(size_t length, char byte) const;
    bool Contains(std::string_view name) const { return stop.find(name) != std::string::npos; }
    // Where the current partial match begins in text_.
    size_t Start() const { return positions[(bytes_read - progress) % positions.size()]; }

    std::string stop;
    // [n]: the longest proper prefix of stop[0, n) that also ends it.
    std::vector<uint32_t> border;
    // A ring buffer with the position in text_ of each of the last stop.size() bytes read. It is
    // needed because a special token's bytes are read but not added to text_.
    std::vector<uint32_t> positions;
    size_t bytes_read = 0;
    size_t progress = 0;  // The length of the longest prefix of `stop` that ends the stream.
  };
  struct Match {
    size_t start;   // In text_.
    size_t search;  // An index into searches_.
  };

  // Advances searches_[index] by a byte whose position is the end of text_.
  void Feed(size_t index, char byte);
  // Outputs text_ up to the start of the earliest match, whether complete or partial.
  void EmitSettledText(std::string& out);

  std::vector<Search> searches_;
  std::string text_;
  size_t sent_ = 0;                // How many bytes of text_ have been output.
  std::optional<Match> earliest_;  // The complete match that starts first, so far.
  std::optional<std::string> matched_;
};

}  // namespace reprise
