// Variables of the environment. One that is empty counts as not set.
#pragma once

#include <string>

namespace reprise {

std::string Variable(const char* name, const std::string& otherwise = "");

// A variable that holds a path. No shell has expanded its ~ if it came from a service's file.
std::string PathVariable(const char* name, const std::string& otherwise);

// Where programs keep what they can make or fetch again.
std::string CacheHome();

}  // namespace reprise
