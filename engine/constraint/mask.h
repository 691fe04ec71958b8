// Computes the token mask of a parse state: the tokens that may come next.
#pragma once

#include <cstdint>
#include <span>

#include "engine/constraint/budget.h"
#include "engine/constraint/incremental_parser.h"
#include "engine/constraint/parse_state.h"
#include "engine/constraint/token_index.h"

namespace reprise::constraint {

// Overwrites `mask`. The mask is invalid if `budget` ends up exhausted.
//
// Results that `index` has cached are charged in full, so that the charge depends on `state` alone.
// Returns how many of the charged steps the cache saved.
int64_t FillMask(const Grammar& grammar, const TokenIndex& index, const ParseState& state,
                 Budget& budget, std::span<uint32_t> mask);

// The parse state after `token`, which must not be an end token.
ParseState AfterToken(IncrementalParser& parser, const TokenIndex& index, const ParseState& state,
                      int32_t token);

}  // namespace reprise::constraint
