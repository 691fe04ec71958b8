// The entry point of libreprise_cuda.so.
#include "engine/backend/module.h"

#include "engine/backend/cuda/cuda_backend.h"

void RepriseCreateBackend(const reprise::BackendOptions& options, bool /*allow_software*/,
                          absl::StatusOr<std::unique_ptr<reprise::Backend>>& result) {
  result = reprise::CreateCudaBackend(options);
}
