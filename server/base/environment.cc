#include "server/base/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

namespace reprise {
namespace {

// The folder that ~ stands for. A system service starts without HOME, so the user database is the
// fallback.
std::string HomeFolder() {
  const passwd* user = getpwuid(getuid());
  return EnvironmentVariable("HOME", user != nullptr ? user->pw_dir : "");
}

}  // namespace

std::string EnvironmentVariable(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : fallback;
}

std::string PathVariable(const char* name, const std::string& fallback) {
  const std::string path = EnvironmentVariable(name, fallback);
  return path.starts_with("~/") ? HomeFolder() + path.substr(1) : path;
}

std::string CacheHome() { return PathVariable("XDG_CACHE_HOME", "~/.cache"); }

}  // namespace reprise
