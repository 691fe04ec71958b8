// A slot names a tensor in a graph. It has a shape, but no address and no live size.
#pragma once

#include <cstdint>
#include <string>

namespace reprise {

// An index into Graph::slots.
enum class SlotId : int {};

enum class SlotKind {
  // Bound for each layer, at load.
  kMatrix,  // Weights, [rows, width], in the encoding that the binding names.
  kVector,  // Weights, [1, width], widened to FP32.
  kKvPool,  // Pages of keys and values, each token's being [KV heads, head size].
  // A part of the StepBatch. The executable copies it into a buffer of its own that never moves.
  kRequest,
  // FP32 rows that outlive the graph.
  kHidden,
  // Rows that live between two ops. They are FP32, except that a back end may store a slot that
  // only Linear ops read in the form in which its matmul wants it.
  kScratch,
};

// What decides how many rows a slot has.
enum class Extent {
  kFixed,    // Its shape.
  kBatch,    // The step's rows.
  kOutputs,  // The step's outputs.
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
  Shape shape;  // `rows` is 0 unless the extent is kFixed.
};

// Such as "[1024, 64]" or "[rows, 64]".
std::string ShapeText(const Slot& slot);

}  // namespace reprise
