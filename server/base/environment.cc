#include "server/base/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

namespace reprise {
namespace {

// What ~ stands for. A system service is started without HOME.
std::string HomeFolder() {
  const passwd* user = getpwuid(getuid());
  return Variable("HOME", user != nullptr ? user->pw_dir : "");
}

}  // namespace

std::string Variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : otherwise;
}

std::string PathVariable(const char* name, const std::string& otherwise) {
  const std::string path = Variable(name, otherwise);
  return path.starts_with("~/") ? HomeFolder() + path.substr(1) : path;
}

std::string CacheHome() { return PathVariable("XDG_CACHE_HOME", "~/.cache"); }

}  // namespace reprise
