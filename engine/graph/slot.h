// A slot names a tensor in a graph. It has a shape, but no address, which a binding supplies, and
// no count of rows in use, which each step supplies.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "kernels/encodings/encoding.h"

namespace reprise {

// An index into Graph::slots.
enum class SlotId : int {};

enum class SlotKind {
  // Weights and caches, which are bound for each layer when the model is loaded.
  kMatrix,       // Weights, [rows, width], in the encoding that the binding names.
  kVector,       // Weights, [1, width], widened to FP32.
  kPlainMatrix,  // Weights, [rows, width], row after row in the float encoding of the slot.
  kKvPool,       // Pages of keys and values, [KV heads, head size] of each for every token.
  kStates,       // A recurrent layer's pool: an FP32 row for each state, in a plain buffer.
  // A part of the StepBatch. The executable copies it into a buffer of its own that never moves.
  kRequest,
  // FP32 rows that pass from one replay to the next: the residual stream.
  kHidden,
  // Intermediate rows within one replay. They are FP32, except that if only Linear ops read the
  // slot, a back end may store it in the format that its matmul takes.
  kScratch,
};

inline constexpr std::array kWeightKinds = {SlotKind::kMatrix, SlotKind::kVector,
                                            SlotKind::kPlainMatrix};

// What decides how many rows a slot has.
enum class Extent {
  kFixed,    // Shape::rows.
  kBatch,    // One for each token position in the step.
  kOutputs,  // One for each sampled row of the step (StepBatch::outputs).
  kStates,   // StepLimits::states.
};

struct Shape {
  int64_t rows = 0;
  int64_t width = 0;

  bool operator==(const Shape&) const = default;
};

struct Slot {
  std::string name;
  SlotKind kind;
  Extent extent;
  Shape shape;                         // `rows` is 0 unless the extent is kFixed.
  Encoding encoding = Encoding::kF32;  // Only a plain matrix may have another.
};

// Such as "[1024, 64]" or "[rows, 64]".
std::string ShapeText(const Slot& slot);

}  // namespace reprise
