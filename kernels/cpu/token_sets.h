// How the sampler shares its work among threads: a row is cut into pieces, and a set of its tokens
// is kept as one list for each piece. The cuts depend on the row alone, and results are combined in
// the order of the pieces, so no sum depends on the threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "kernels/cpu/kernels.h"
#include "kernels/sampling.h"

namespace reprise::cpu {

// Calls visit(0) to visit(count - 1), in any order and on any threads.
using ForEachIndex = absl::FunctionRef<void(int64_t count, absl::FunctionRef<void(int64_t)> visit)>;

inline constexpr int kMostPieces = 256;

template <typename Value>
using PerPiece = absl::InlinedVector<Value, kMostPieces>;

// Calls visit(0) to visit(pieces - 1), on other threads too if that much `work`, in values, is
// worth handing over.
inline void VisitPieces(int64_t pieces, int64_t work, ForEachIndex for_each,
                        absl::FunctionRef<void(int64_t)> visit) {
  if (work > kTaskValues) return for_each(pieces, visit);
  for (int64_t piece = 0; piece < pieces; ++piece) visit(piece);
}

// The indices below `size`, cut into pieces that start at multiples of 128.
class Pieces {
 public:
  Pieces(int64_t size, ForEachIndex for_each)
      : size_(size),
        piece_size_(RoundUp(CeilDiv(std::max<int64_t>(size, 1), kMostPieces), 128)),
        for_each_(for_each) {}

  int64_t count() const { return CeilDiv(size_, piece_size_); }
  ForEachIndex for_each() const { return for_each_; }
  Range operator[](int64_t index) const { return PieceOf(size_, piece_size_, index); }
  int64_t IndexOf(Range piece) const { return piece.first / piece_size_; }

  void ForEach(absl::FunctionRef<void(Range)> visit) const {
    VisitPieces(count(), size_, for_each_, [&](int64_t index) { visit((*this)[index]); });
  }

  // compute(piece) for each piece. Like ForEach, it may make several calls at once.
  template <typename Compute>
  auto Map(Compute compute) const {
    PerPiece<decltype(compute(Range{}))> results(count());
    ForEach([&](Range piece) { results[IndexOf(piece)] = compute(piece); });
    return results;
  }

 private:
  int64_t size_, piece_size_;
  ForEachIndex for_each_;
};

// Some of a row's tokens. The set does not own its lists, and its methods may reorder each list in
// place. Sums follow that order, which depends only on the row and on the calls made so far.
class TokenSet {
 public:
  using List = std::span<int32_t>;

  TokenSet(const PerPiece<List>& lists, ForEachIndex for_each) : for_each_(for_each) {
    for (const List list : lists) Add(list);
  }

  const PerPiece<List>& lists() const { return lists_; }

  // compute(list) for each list. This and the methods below may make several calls at once.
  template <typename Compute>
  auto Map(Compute compute) const {
    PerPiece<decltype(compute(List{}))> results(lists_.size());
    constexpr int kWorkPerToken = 8;  // Tokens are looked up one by one, not streamed.
    VisitPieces(std::ssize(lists_), kWorkPerToken * size_, for_each_,
                [&](int64_t index) { results[index] = compute(lists_[index]); });
    return results;
  }

  // The tokens that `keep` accepts. They move to the front of each list, which both sets share.
  template <typename Predicate>
  TokenSet Where(Predicate keep) const {
    return {Map([&](List list) { return Partition(list, keep).first; }), for_each_};
  }

  template <typename Measure>
  double Sum(Measure measure) const {
    const auto sums = Map([&](List list) { return SumOf(list, measure); });
    return std::accumulate(sums.begin(), sums.end(), 0.0);
  }

  // The lowest logit of a token for which the likelier ones together measure less than `mass`. The
  // likeliest token always qualifies. This is a quickselect, in expected linear time.
  template <typename Measure>
  float LowestWithin(const float* logits, Measure measure, double mass) const {
    struct Split {
      List above, below;
      double above_mass = 0, tied_mass = 0;
    };
    float lowest = std::numeric_limits<float>::infinity();
    mass = std::max(mass, std::numeric_limits<double>::min());
    TokenSet undecided = *this;
    for (uint64_t round = 0; undecided.size_ > 0 && mass > 0; ++round) {
      const float pivot = logits[undecided.At(MixBits(round) % undecided.size_)];
      const auto splits = undecided.Map([&](List list) {
        const auto [above, rest] = Partition(list, [&](int32_t t) { return logits[t] > pivot; });
        const auto [tied, below] = Partition(rest, [&](int32_t t) { return logits[t] == pivot; });
        return Split{above, below, SumOf(above, measure), SumOf(tied, measure)};
      });
      double above_mass = 0, tied_mass = 0;
      for (const Split& split : splits) {
        above_mass += split.above_mass;
        tied_mass += split.tied_mass;
      }
      const bool qualifies = above_mass < mass;
      if (qualifies) {
        lowest = pivot;
        mass -= above_mass + tied_mass;
      }
      undecided.lists_.clear();
      undecided.size_ = 0;
      for (const Split& split : splits) undecided.Add(qualifies ? split.below : split.above);
    }
    return lowest;
  }

 private:
  void Add(List list) {
    if (!list.empty()) lists_.push_back(list);
    size_ += std::ssize(list);
  }

  // The token at this index of the lists laid end to end.
  int32_t At(size_t index) const {
    const List* list = lists_.data();
    for (; index >= list->size(); ++list) index -= list->size();
    return (*list)[index];
  }

  // Returns the tokens that pass, and the others. Unlike std::partition, it has no branch to
  // mispredict.
  template <typename Predicate>
  static std::pair<List, List> Partition(List list, Predicate passes) {
    size_t count = 0;
    for (int32_t& place : list) {
      const int32_t token = std::exchange(place, list[count]);
      list[count] = token;
      count += passes(token) ? 1 : 0;
    }
    return {list.first(count), list.subspan(count)};
  }

  template <typename Measure>
  static double SumOf(List list, Measure measure) {
    double sum = 0;
    for (const int32_t token : list) sum += measure(token);
    return sum;
  }

  PerPiece<List> lists_;  // None is empty.
  int64_t size_ = 0;
  ForEachIndex for_each_;
};

}  // namespace reprise::cpu
