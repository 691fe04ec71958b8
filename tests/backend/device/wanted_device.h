// Which card the programs in this folder run on.
#pragma once

#include <cstdlib>
#include <string>

namespace reprise {

// The card that gpu-check was given, in the variable that `reprise` reads for --device.
inline std::string WantedDevice() {
  const char* device = std::getenv("REPRISE_DEVICE");
  return device != nullptr ? device : "";
}

}  // namespace reprise
