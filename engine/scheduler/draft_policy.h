// Decides how many drafted tokens each stream of a step gets. A token is drafted if it raises the
// step's expected tokens per unit of time.
#pragma once

#include <array>
#include <span>
#include <vector>

namespace reprise {

struct DraftPrice {
  // What one more row adds to the step's time, as a fraction of the time without drafts.
  double row_cost = 0;
  // A draft that is expected to gain fewer tokens than this is dropped whole.
  double min_gain = 0;
};

// What one stream could draft.
class DraftOffer {
 public:
  // With the last token's row, a draft fills a GPU bucket of 16.
  static constexpr int kMaxLength = 15;

  // Adds a token that is right with this chance, if those before it are. Returns false, and adds
  // nothing, if the offer is full or the token is too unlikely.
  bool Extend(float chance);

  // For each token, the chance that it and all before it are accepted.
  std::span<const float> chances() const { return std::span(chances_).first(length_); }
  int length() const { return length_; }
  double expected_tokens() const;

 private:
  std::array<float, kMaxLength> chances_{};
  int length_ = 0;
};

// False if, with that many streams in a step, not even a token that is sure to be accepted is worth
// its row.
bool DraftsCanPay(int streams, const DraftPrice& price);

struct DraftChoice {
  std::vector<int> lengths;  // For each stream.
  double tokens = 0;         // That the step is expected to give.
  double time = 1;           // Of the step, relative to one without drafts.
};

// Takes an offer from every stream. The lengths add up to at most `rows`.
DraftChoice ChooseDrafts(std::span<const DraftOffer> offers, int rows, const DraftPrice& price);

}  // namespace reprise
