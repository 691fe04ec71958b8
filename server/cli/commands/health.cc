#include <iostream>

#include "engine/base/status.h"
#include "server/cli/client/client.h"
#include "server/cli/commands/commands.h"

namespace reprise {

absl::Status Health(const Target& target) {
  RETURN_IF_ERROR(CallHealthCheck(target));
  std::cout << "SERVING\n";
  return absl::OkStatus();
}

}  // namespace reprise
