// A suite that every back end must pass is compiled once, as an object library, and linked into
// several programs. Each program defines BackendsUnderTest(): host_backends.cc is one definition.
#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace reprise {

struct BackendUnderTest {
  std::string name;  // Letters, digits and underscores only, because it becomes part of test names.
  std::function<absl::StatusOr<std::unique_ptr<Backend>>(const BackendOptions&)> create;

  // For testing::PrintToStringParamName.
  friend void PrintTo(const BackendUnderTest& backend, std::ostream* out) { *out << backend.name; }
};

std::vector<BackendUnderTest> BackendsUnderTest();

}  // namespace reprise
