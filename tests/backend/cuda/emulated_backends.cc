#include "engine/backend/cuda/cuda_backend.h"
#include "tests/support/backends.h"

namespace reprise {

// The default emulated device is an sm_90, on which kernels overlap. backend_test.cc shows that the
// other architectures give the same bits.
std::vector<BackendUnderTest> BackendsUnderTest() { return {{"cuda_emulated", CreateCudaBackend}}; }

}  // namespace reprise
