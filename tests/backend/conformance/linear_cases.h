// Linear, alone and in each form that fuses around it. A shape is that of a matrix.
#pragma once

#include <array>
#include <string>

#include "tests/backend/conformance/conformance.h"

namespace reprise::conformance {

// The encodings of up to three Linears that fuse.
using Mix = std::array<Encoding, 3>;

std::string NameOf(Mix mix);

SlotId Project(Case& c, SlotId x, Shape shape, Encoding encoding, bool bias, float gain = 1);

Case OneLinear(Shape shape, Encoding encoding, bool bias);
Case NormAndQkv(int width, Mix mix, bool bias);
Case Gated(Shape shape, Mix mix, bool bias, bool norm);
Case WithResidual(Shape shape, Encoding encoding, bool bias);
// SwiGLU's result passes through scratch, in whatever form the back end likes.
Case Mlp(Shape gate, Mix mix);

}  // namespace reprise::conformance
