// The table of kernels. This file is compiled once for each instruction set.
#include "kernels/cpu/kernels.h"

#include "kernels/cpu/attention.h"
#include "kernels/cpu/delta_net.h"
#include "kernels/cpu/linear.h"
#include "kernels/cpu/logits.h"
#include "kernels/cpu/lora.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/store_kv.h"

namespace reprise::cpu::REPRISE_CPU_PATH {

// constinit, so that no initialiser with this instruction set runs before CPU detection.
extern constinit const Kernels kKernels = {
    .matmul = MatmulFor,
    .supports_strips = kStripMatmul.activation_bits > 0,
    .normalize = Normalize,
    .add = Add,
    .gate = Gate,
    .sigmoid_gate = SigmoidGate,
    .scale = Scale,
    .soft_cap = SoftCap,
    .add_scaled = AddScaled,
    .rotate = Rotate,
    .store_kv = StoreKv,
    .attend = Attend,
    .attend_chunk = AttendChunk,
    .fold_chunks = FoldChunks,
    .convolve_head = ConvolveHead,
    .apply_delta_row = ApplyDeltaRow,
    .shrink = Shrink,
    .expand = Expand,
    .largest = Largest,
    .weigh = Weigh,
    .select = Select,
};

}  // namespace reprise::cpu::REPRISE_CPU_PATH
