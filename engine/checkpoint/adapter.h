// Reads a LoRA adapter from the folder that PEFT saves.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "engine/graph/weight_source.h"

namespace reprise {

inline constexpr int kMaxAdapterRank = 128;

struct Adapter {
  // Adds scale * b a to one of the model's matrices.
  struct Module {
    WeightSource a;  // [rank, the matrix's width]
    WeightSource b;  // [the matrix's rows, rank]
    float scale = 1;

    int rank() const { return static_cast<int>(a.shape.rows); }
  };

  std::string name;                       // As requests give it.
  std::map<std::string, Module> modules;  // By the published name of the matrix.
  uint64_t digest = 0;                    // Of the modules, and not of `name`.
};

// Fails for an adapter that does more than such additions. Whether the modules fit a model is not
// checked here.
absl::StatusOr<Adapter> OpenAdapter(std::string name, const std::filesystem::path& folder);

}  // namespace reprise
