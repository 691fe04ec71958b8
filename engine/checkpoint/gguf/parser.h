// The GGUF container: typed metadata, a table of tensors, and then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/stored_tensors.h"

namespace reprise::gguf {

// Still as it is stored, and known to be whole. Each getter is empty unless that is what it holds.
struct Array {
  uint32_t type = 0;
  int64_t count = 0;
  std::string_view bytes;

  std::optional<std::vector<std::string>> Strings() const;
  std::optional<std::vector<int32_t>> Integers() const;  // Of 32 bits.
  std::optional<std::vector<float>> Floats() const;      // Likewise.
};

using Value = std::variant<bool, int64_t, double, std::string_view, Array>;
using Metadata = std::map<std::string_view, Value>;

struct Contents {
  Metadata metadata;  // Points into the bytes that were parsed.
  // They are aligned, lie inside the file and do not overlap. Their `file` is unset, and one of a
  // type that Reprise lacks has no encoding and no bytes.
  TensorTable tensors;
};

// Touches only the header, and takes time and memory that are linear in that. `start` holds at
// least the header of a file of `size` bytes.
absl::StatusOr<Contents> Parse(std::string_view start, int64_t size);
inline absl::StatusOr<Contents> Parse(std::string_view file) {
  return Parse(file, std::ssize(file));
}

// For the first bytes of a file: whether they are in this format, and whether its header goes on.
bool LooksLikeGguf(std::string_view start);
bool EndsInHeader(std::string_view start);

// The tensor types that have an encoding, as a list for messages.
std::string SupportedTypes();

}  // namespace reprise::gguf
