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

// Creates the named back end, or fails if it cannot start. "auto" takes the fastest one that has
// hardware to run on (a software driver does not count), and logs why it skipped the others.
// BackendOptions::device is never ignored: it is an error if the back end has no such card, or uses
// no cards.
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(std::string_view name,
                                                       const BackendOptions& options);

}  // namespace reprise
