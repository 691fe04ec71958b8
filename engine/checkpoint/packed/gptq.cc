// GPTQ. qweight is [width / 8, rows], and each 32 bits hold eight consecutive codes of one row.
#include <utility>

#include "engine/base/status.h"
#include "engine/checkpoint/packed/int4.h"

namespace reprise {

absl::StatusOr<WeightSource> FindGptq(const PackedModule& module) {
  const auto [rows, width] = module.shape;
  ASSIGN_OR_RETURN(const Int4Groups groups, FindInt4Groups(module, /*is_transposed=*/true));
  ASSIGN_OR_RETURN(const StoredTensor codes,
                   module.tensors.FindRaw(module.codes, {"I32"}, {width / 8, rows}));
  ASSIGN_OR_RETURN(Int4Parts parts,
                   FindTransposedFactors(module, groups, /*has_even_rows_first=*/false));
  parts.codes =
      module.transposer.ColumnsOf(codes, {.rows = width / 8, .columns = rows, .bits = 32});
  return RepackInt4(module, groups, std::move(parts));
}

}  // namespace reprise
