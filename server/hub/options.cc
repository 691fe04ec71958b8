#include "server/hub/options.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "server/base/environment.h"

namespace reprise {
namespace {

using std::chrono::seconds;

bool IsTrue(const std::string& value) {
  const std::string word = absl::AsciiStrToLower(value);
  return word == "1" || word == "true" || word == "yes" || word == "on";
}

seconds SecondsVariable(const char* name, seconds fallback) {
  constexpr seconds kLongest = std::chrono::hours(24);  // libcurl refuses much longer limits.
  int64_t count = 0;
  if (!absl::SimpleAtoi(EnvironmentVariable(name), &count) || count < 1) return fallback;
  return std::min(seconds(count), kLongest);
}

// Empty if the file holds nothing that could be a token.
std::string ReadSavedToken(const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string token;
  std::ifstream(path) >> token;
  if (token.starts_with(kByteOrderMark)) token.erase(0, kByteOrderMark.size());
  return std::ranges::all_of(token, absl::ascii_isgraph) ? token : "";
}

void FindToken(const std::string& home, HubOptions& options) {
  if (IsTrue(EnvironmentVariable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return;
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    options.token = EnvironmentVariable(name);
    options.token_source = name;
    absl::StripAsciiWhitespace(&options.token);
    if (!options.token.empty()) return;
  }
  options.token_source = PathVariable("HF_TOKEN_PATH", home + "/token");
  options.token = ReadSavedToken(options.token_source);
}

// Version 1 of huggingface_hub reads the SSL_ variables, and earlier versions read the other two.
TrustedAuthorities FindAuthorities() {
  TrustedAuthorities named = {.file = EnvironmentVariable("SSL_CERT_FILE"),
                              .folder = EnvironmentVariable("SSL_CERT_DIR")};
  if (!named.file.empty() || !named.folder.empty()) return named;
  const std::string bundle =
      EnvironmentVariable("REQUESTS_CA_BUNDLE", EnvironmentVariable("CURL_CA_BUNDLE"));
  std::error_code error;
  (std::filesystem::is_directory(bundle, error) ? named.folder : named.file) = bundle;
  return named;
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  const std::string home = PathVariable("HF_HOME", CacheHome() + "/huggingface");
  HubOptions options{
      .endpoint = EnvironmentVariable("HF_ENDPOINT", "https://huggingface.co"),
      .authorities = FindAuthorities(),
      .cache =
          PathVariable("HF_HUB_CACHE", EnvironmentVariable("HUGGINGFACE_HUB_CACHE", home + "/hub")),
      .offline = IsTrue(
          EnvironmentVariable("HF_HUB_OFFLINE", EnvironmentVariable("TRANSFORMERS_OFFLINE")))};
  options.endpoint.erase(options.endpoint.find_last_not_of('/') + 1);
  options.metadata_timeout = SecondsVariable("HF_HUB_ETAG_TIMEOUT", options.metadata_timeout);
  options.download_timeout = SecondsVariable("HF_HUB_DOWNLOAD_TIMEOUT", options.download_timeout);
  FindToken(home, options);
  return options;
}

}  // namespace reprise
