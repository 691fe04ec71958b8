// Hashes every bit of a model's weights while a back end reads them, so no weight is read twice and
// each row is hashed while it is still in the processor's cache.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// Each row has a hash of its own, so the digest does not depend on which thread reads a row, in
// what order, with which other rows, or how often.
class WeightHasher {
 public:
  // Returns the same checkpoint, whose weights are hashed as they are read. The hasher must outlive
  // the result and its weights. One thread finds the weights; several may then read different rows.
  Checkpoint Watch(Checkpoint checkpoint);

  // Covers the name, encoding, shape, rows and column order of each weight that was found, but not
  // the drafting layer, which changes no answer. Call it after loading.
  uint64_t digest() const;

 private:
  // By a weight's name, encoding and shape.
  std::map<std::string, std::vector<uint64_t>> row_hashes_;
};

}  // namespace reprise
