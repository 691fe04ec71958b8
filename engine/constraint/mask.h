// Finds the tokens that may follow a position.
#pragma once

#include <cstdint>
#include <span>

#include "engine/constraint/budget.h"
#include "engine/constraint/incremental_parser.h"
#include "engine/constraint/parse_state.h"
#include "engine/constraint/token_index.h"

namespace reprise::constraint {

// Overwrites `mask`, which is of no use if `budget` is then exhausted. The budget pays in full for
// what the index remembers, so what it spends depends on the position alone. Returns how many of
// those steps did not have to be taken.
int64_t FillMask(const Grammar& grammar, const TokenIndex& index, const Position& position,
                 Budget& budget, std::span<uint32_t> mask);

// The position after a token that is not an end token.
Position AfterToken(Stepper& stepper, const TokenIndex& index, const Position& position,
                    int32_t token);

}  // namespace reprise::constraint
