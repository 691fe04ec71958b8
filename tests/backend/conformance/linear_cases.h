// Cases of Linear, alone and with each set of ops that fuses around it. A Shape is that of a weight
// matrix: {outputs, inputs}.
#pragma once

#include <array>
#include <string>

#include "tests/backend/conformance/conformance.h"

namespace reprise::conformance {

// The encodings of up to three Linears that fuse.
using Mix = std::array<Encoding, 3>;

std::string NameOf(Mix mix);

// Records a Linear with random weights. `gain` is as for Case::NewMatrix.
SlotId Project(Case& c, SlotId x, Shape shape, Encoding encoding, bool bias, float gain = 1);

Case OneLinear(Shape shape, Encoding encoding, bool bias);
Case NormAndQkv(int width, Mix mix, bool bias);
// Gate and up projections into SwiGLU, after a norm if `norm`.
Case Gated(Shape shape, Mix mix, bool bias, bool norm);
Case WithResidual(Shape shape, Encoding encoding, bool bias);
// A whole MLP block. SwiGLU's result passes through scratch, in a type that the back end chooses.
Case Mlp(Shape gate, Mix mix);

}  // namespace reprise::conformance
