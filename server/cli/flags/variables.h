// The REPRISE_ environment variables, which stand for flags, and the detection of misspelt ones.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reprise {

// A flag's variable: REPRISE_MAX_CONTEXT for --max-context.
std::string VariableFor(const std::string& flag);

// Whether the name suggests keys or TLS, so that ignoring the variable might leave a server open.
bool IsAboutAccess(std::string_view name);

struct UnknownVariable {
  std::string name;
  std::string nearest;  // The known name that is most like `name`.
  bool is_about_access = false;
};

// The variables that begin with REPRISE_ and are not `known`, which must not be empty. Leaves out
// those that Kubernetes makes for a Service, and REPRISE_TEST_ ones. `environment` is like environ.
std::vector<UnknownVariable> FindUnknownVariables(const std::vector<std::string>& known,
                                                  const char* const* environment);

}  // namespace reprise
