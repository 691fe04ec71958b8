#include "engine/chat/stop_strings.h"

#include <algorithm>
#include <utility>

#include "engine/base/check.h"

namespace reprise {

StopStrings::Search::Search(std::string text)
    : stop(std::move(text)), border(stop.size() + 1), positions(stop.size()) {
  REPRISE_CHECK(!stop.empty());
  for (size_t n = 1; n < stop.size(); ++n) border[n + 1] = Advance(border[n], stop[n]);
}

size_t StopStrings::Search::Advance(size_t length, char byte) const {
  while (length > 0 && stop[length] != byte) length = border[length];
  return stop[length] == byte ? length + 1 : 0;
}

StopStrings::StopStrings(std::vector<std::string> stops) {
  searches_.reserve(stops.size());
  for (std::string& stop : stops) searches_.emplace_back(std::move(stop));
}

void StopStrings::Add(std::string_view text, std::string& out) {
  for (const char byte : text) {
    if (matched_) return;
    for (size_t i = 0; i < searches_.size(); ++i) Feed(i, byte);
    text_ += byte;
    EmitSettledText(out);
  }
}

bool StopStrings::AnyContains(std::string_view name) const {
  return std::ranges::any_of(searches_,
                             [&](const Search& search) { return search.Contains(name); });
}

void StopStrings::AddSpecialToken(std::string_view name, std::string& out) {
  if (matched_) return;
  for (size_t i = 0; i < searches_.size(); ++i) {
    if (!searches_[i].Contains(name)) continue;
    for (const char byte : name) Feed(i, byte);
  }
  EmitSettledText(out);
}

void StopStrings::Flush(std::string& out) {
  for (Search& search : searches_) search.progress = 0;
  EmitSettledText(out);
}

void StopStrings::Feed(size_t index, char byte) {
  Search& search = searches_[index];
  search.positions[search.bytes_read++ % search.positions.size()] = text_.size();
  search.progress = search.Advance(search.progress, byte);
  if (search.progress < search.stop.size()) return;
  if (!earliest_ || search.Start() < earliest_->start) earliest_ = {search.Start(), index};
  search.progress = 0;
}

void StopStrings::EmitSettledText(std::string& out) {
  size_t undecided = text_.size();
  for (const Search& search : searches_) {
    if (search.progress > 0) undecided = std::min(undecided, search.Start());
  }
  size_t end = undecided;
  if (earliest_ && earliest_->start <= undecided) {
    end = earliest_->start;
    matched_ = searches_[earliest_->search].stop;
  }
  out.append(text_, sent_, end - sent_);
  sent_ = end;
}

}  // namespace reprise
