// Finds what was meant by a flag or a variable that does not exist.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reprise {

// The one of `known`, which must not be empty, that is most like `name`.
std::string Nearest(std::string_view name, const std::vector<std::string>& known);
// Whether changing, adding or removing two letters can turn `name` into `meant`.
bool IsTypoOf(std::string_view name, std::string_view meant);

// Advice for a flag that a command lacks. It knows the flags of vLLM and llama-server, and
// otherwise names the nearest of `known`.
std::string AdviceForFlag(const std::string& flag, const std::vector<std::string>& known);

}  // namespace reprise
