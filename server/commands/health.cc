#include <iostream>

#include "engine/base/status.h"
#include "server/commands/commands.h"
#include "server/rpc/client.h"

namespace reprise {

absl::Status Health(const Target& target) {
  RETURN_IF_ERROR(CallHealthCheck(target));
  std::cout << "SERVING\n";
  return absl::OkStatus();
}

}  // namespace reprise
