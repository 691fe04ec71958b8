// Ends a stream of text before the earliest of a request's stop strings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

// The result depends on the text alone, not on how it is cut into pieces. So a match waits while
// a longer stop string that began before it may still complete.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops);

  // Appends to `out` the text that can no longer be part of a stop string.
  void Add(std::string_view text, std::string& out);
  // A special token is never shown, so only the stop strings that hold its whole `name` read it.
  bool AnyHolds(std::string_view name) const;
  void AddSpecial(std::string_view name, std::string& out);
  // Appends the rest, up to a match that was waiting. No later match begins before this point.
  void Flush(std::string& out);

  const std::optional<std::string>& matched() const { return matched_; }

 private:
  // A Knuth-Morris-Pratt search for one string.
  struct Search {
    explicit Search(std::string text);
    // How much of `stop` ends the stream, if `length` bytes of it did and then `byte` came.
    size_t Advance(size_t length, char byte) const;
    bool Holds(std::string_view name) const { return stop.find(name) != std::string::npos; }
    // Where in text_ the last `progress` bytes that were read begin.
    size_t Start() const { return places[(bytes_read - progress) % places.size()]; }

    std::string stop;
    // [n]: the longest proper prefix of stop[0, n) that also ends it.
    std::vector<uint32_t> border;
    std::vector<uint32_t> places;  // A ring: the size of text_ before each of the latest bytes.
    size_t bytes_read = 0;
    size_t progress = 0;
  };
  struct Match {
    size_t start;  // In text_.
    size_t search;
  };

  // Gives one search a byte that stands at the end of text_.
  void Read(size_t index, char byte);
  // Sends text_ up to where the earliest stop string, finished or not, starts.
  void Release(std::string& out);

  std::vector<Search> searches_;
  std::string text_;
  size_t sent_ = 0;
  std::optional<Match> earliest_;
  std::optional<std::string> matched_;
};

}  // namespace reprise
