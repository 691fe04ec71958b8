#include "server/cli/flags/variables.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "server/cli/flags/suggestions.h"

namespace reprise {
namespace {

template <size_t N>
bool MatchesAny(const std::string& text, const std::array<const char*, N>& patterns) {
  return std::ranges::any_of(
      patterns, [&](const char* pattern) { return fnmatch(pattern, text.c_str(), 0) == 0; });
}

// Kubernetes sets these in every pod for each Service, such as one named reprise or reprise-tls.
bool IsKubernetesServiceVariable(const std::string& entry) {
  const std::string name = entry.substr(0, entry.find('='));
  constexpr std::array kNames = {"*_SERVICE_HOST",     "*_SERVICE_PORT",     "*_SERVICE_PORT_*",
                                 "*_PORT_[0-9]*_TCP*", "*_PORT_[0-9]*_UDP*", "*_PORT_[0-9]*_SCTP*"};
  constexpr std::array kEntries = {"*_PORT=tcp://*", "*_PORT=udp://*", "*_PORT=sctp://*"};
  return MatchesAny(name, kNames) || MatchesAny(entry, kEntries);
}

}  // namespace

std::string VariableFor(const std::string& flag) {
  return "REPRISE" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag.substr(1), {{"-", "_"}}));
}

bool IsAboutAccess(std::string_view name) {
  constexpr std::array kPatterns = {"*KEY*",        "*TLS*",      "*SSL*",    "*CERT*", "*_CRT*",
                                    "*_PEM*",       "*AUTH*",     "*SECRET*", "*PASS*", "*CRED*",
                                    "*BEARER*",     "*HTTPS*",    "*_CA",     "*_CA_*", "*_TOKEN",
                                    "*_TOKEN_FILE", "*API_TOKENS"};
  return !name.starts_with("REPRISE_MAX_") && MatchesAny(std::string(name), kPatterns);
}

std::vector<UnknownVariable> FindUnknownVariables(const std::vector<std::string>& known,
                                                  const char* const* environment) {
  std::vector<std::string> known_about_access;
  std::ranges::copy_if(known, std::back_inserter(known_about_access), IsAboutAccess);
  std::vector<UnknownVariable> unknown;
  for (; *environment != nullptr; ++environment) {
    const std::string entry = *environment;
    const std::string name = entry.substr(0, entry.find('='));
    const std::string upper = absl::AsciiStrToUpper(name);
    if (!upper.starts_with("REPRISE_") || upper.starts_with("REPRISE_TEST_") ||
        std::ranges::count(known, name) > 0 || IsKubernetesServiceVariable(entry)) {
      continue;
    }
    const std::string nearest = Nearest(upper, known);
    // Judge a typo by the name that was meant: REPRISE_MAX_BATCH_TOKEN is not about an access
    // token, and REPRISE_API_KYE_FILE is about keys.
    const bool is_typo = IsTypoOf(upper, nearest);
    const bool is_about_access = IsAboutAccess(is_typo ? nearest : upper);
    unknown.push_back(
        {name, is_about_access ? Nearest(upper, known_about_access) : nearest, is_about_access});
  }
  return unknown;
}

}  // namespace reprise
