// The families of models that Reprise runs. A family is one file in this folder, such as qwen3.cc,
// and one row in the table in families.cc.
#pragma once

#include <span>

#include "engine/checkpoint/family_format.h"
#include "engine/graph/slot.h"

namespace reprise {

class Blocks;

struct Family {
  // Records the decoder layer: takes the layer's input rows, and returns its output rows.
  SlotId (*layer)(Blocks& b, SlotId x);
  FamilyFormat format;
};

std::span<const Family> Families();

// The `format` of each of Families(), in the same order, for OpenCheckpoint and the other readers.
FamilyTable FamilyFormats();

}  // namespace reprise
