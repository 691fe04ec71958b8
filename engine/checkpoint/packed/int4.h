// What AWQ, GPTQ and compressed-tensors' W4A16 share: each value is scale * (code - zero), with a
// scale and a zero for each group of a row.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/checkpoint/packed/formats.h"
#include "engine/checkpoint/packed/stored_rows.h"

namespace reprise {

inline constexpr uint8_t kSymmetricZero = 8;

struct Int4Groups {
  int64_t size = 0;
  int64_t count = 0;  // In a row. The last group may be shorter.
  StoredTensor scales;
};

// Finds the scales, which are [rows, groups] or with `is_transposed` [groups, rows].
absl::StatusOr<Int4Groups> FindInt4Groups(const PackedModule& module, bool is_transposed);

// Each is read by the matrix's rows.
struct Int4Parts {
  StoredRows codes;   // In sequence, low nibble first.
  StoredRows scales;  // 16 bits for each group.
  StoredRows zeros;   // A byte for each group.
};

// Repacks the parts as the largest Int4 encoding that fits, in the module's column order.
absl::StatusOr<WeightSource> RepackInt4(const PackedModule& module, const Int4Groups& groups,
                                        Int4Parts parts);

// AWQ and GPTQ store scales as [groups, rows], and zeros in the same way with eight in 32 bits.
// Returns the parts, all but `codes`.
absl::StatusOr<Int4Parts> FindTransposedFactors(const PackedModule& module,
                                                const Int4Groups& groups, bool has_even_rows_first);

}  // namespace reprise
