// Turns the final rows of a text's tokens into its embedding. It adds them in the order of their
// positions, so the result does not depend on how steps divided them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/checkpoint/embedding_config.h"

namespace reprise {

class Pooler {
 public:
  // For a text of `tokens` tokens. A request's `dimensions` cut the result before it is normalised,
  // as OpenAI's do, and without them the configuration's cut it after that, as
  // sentence-transformers' do. `config` must outlive the pooler.
  Pooler(const EmbeddingConfig& config, int width, int tokens, std::optional<int> dimensions);

  // The position of the first row that Add must get.
  int first_position() const;
  // Takes the next rows.
  void Add(std::span<const float> rows);
  // Call it after the last row.
  std::vector<float> Finish();

 private:
  const EmbeddingConfig* config_;
  int width_;
  int tokens_;
  std::optional<int> dimensions_;
  int position_;                // Of the next row.
  std::vector<double> values_;  // [poolings, width]. Empty until the first row.
};

}  // namespace reprise
