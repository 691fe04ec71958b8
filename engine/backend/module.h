// A GPU back end is a module, libreprise_<name>.so beside the executable, so that one binary also
// runs where that GPU's libraries are missing. A module comes from the same build as the binary.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

// The one function that a module exports. If there is no usable device, `result` says why.
// `allow_software` says whether a driver that runs on the CPU counts as a device.
extern "C" [[gnu::visibility("default")]] void RepriseCreateBackend(
    const reprise::BackendOptions& options, bool allow_software,
    absl::StatusOr<std::unique_ptr<reprise::Backend>>& result);
