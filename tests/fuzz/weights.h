#pragma once

#include "engine/checkpoint/checkpoint.h"

namespace reprise::fuzz {

// Whether the checkpoint has a model. If it has, every weight can be read and decoded.
bool ReadsWhole(const Checkpoint& checkpoint);

}  // namespace reprise::fuzz
