#include "engine/constraint/automata/length_table.h"

namespace reprise::constraint {

LengthTable::LengthTable(const Automaton& texts, CountRange allowed, Budget& budget)
    : allowed_(allowed),
      rows_({texts.DistancesTo([&](Automaton::State state) { return texts.accepts(state); })}),
      max_distance_to_accept_(std::ranges::max(rows_[0])) {
  absl::flat_hash_map<std::vector<int32_t>, size_t> seen = {{rows_[0], 0}};
  while (std::ssize(rows_) <= allowed.min && budget.Spend(20 + texts.bytes() / 8)) {
    std::vector<int32_t> row(texts.size(), Automaton::kUnreachable);
    for (Automaton::State state = 0; state < texts.size(); ++state) {
      for (const Automaton::Edge& edge : texts.edges(state)) {
        row[state] = std::min(row[state], rows_.back()[edge.to]);
      }
    }
    const auto [earlier, is_new] = seen.try_emplace(row, rows_.size());
    if (!is_new) {
      cycle_ = earlier->second;
      break;
    }
    rows_.push_back(std::move(row));
  }
}

}  // namespace reprise::constraint
