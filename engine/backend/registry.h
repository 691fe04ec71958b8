// The back ends, by the names that --backend takes.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {

inline constexpr std::string_view kAutoBackend = "auto";

// "auto", then each back end.
std::vector<std::string> BackendNames();

// A named back end that cannot start is an error. "auto" takes the fastest one that has hardware
// to run on, which a software driver is not, and logs why it passed over the others. A choice of
// device is never ignored: it is an error if the back end has no such card, or no cards.
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(std::string_view name,
                                                       const BackendOptions& options);

}  // namespace reprise
