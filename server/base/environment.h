// Reads environment variables. An empty variable counts as unset.
#pragma once

#include <string>

namespace reprise {

std::string EnvironmentVariable(const char* name, const std::string& fallback = "");

// Reads a variable that holds a path, and expands a leading "~/". No shell has done that if the
// variable comes from a service's unit file.
std::string PathVariable(const char* name, const std::string& fallback);

// The user's cache folder: XDG_CACHE_HOME, or ~/.cache.
std::string CacheHome();

}  // namespace reprise
