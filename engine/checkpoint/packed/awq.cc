// AWQ's "gemm" layout. qweight is [width, rows / 8], and each 32 bits hold the codes of eight rows:
// first the even ones, then the odd ones.
#include <utility>

#include "engine/base/status.h"
#include "engine/checkpoint/packed/int4.h"
#include "kernels/arithmetic.h"

namespace reprise {

absl::StatusOr<WeightSource> FindAwq(const PackedModule& module) {
  const auto [rows, width] = module.shape;
  ASSIGN_OR_RETURN(const StoredTensor codes,
                   module.tensors.FindRaw(module.codes, {"I32"}, {width, CeilDiv(rows, 8)}));
  ASSIGN_OR_RETURN(const Int4Groups groups, FindInt4Groups(module, /*is_transposed=*/true));
  ASSIGN_OR_RETURN(Int4Parts parts,
                   FindTransposedFactors(module, groups, /*has_even_rows_first=*/true));
  parts.codes = module.transposer.ColumnsOf(
      codes, {.rows = width, .columns = rows, .bits = 4, .has_even_columns_first = true});
  return RepackInt4(module, groups, std::move(parts));
}

}  // namespace reprise
