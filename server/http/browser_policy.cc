#include "server/http/browser_policy.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "server/dialects/errors.h"

namespace reprise {
namespace {

std::string Lower(std::string_view text) { return absl::AsciiStrToLower(Cat(text)); }

// "host:port" of "scheme://host:port", or "".
std::string_view AuthorityOf(std::string_view origin) {
  const size_t separator = origin.find("://");
  return separator == origin.npos ? "" : origin.substr(separator + 3);
}

std::string HostOf(std::string_view authority) {
  return Cat(authority.substr(
      0, authority.starts_with('[') ? authority.find(']') + 1 : authority.find(':')));
}

// No outsider's DNS server has a say in where these lead. Containers know their host by the last
// two.
bool CannotBeRebound(const std::string& host) {
  in_addr address = {};
  return host == "localhost" || host.ends_with(".localhost") || host.starts_with('[') ||
         inet_pton(AF_INET, host.c_str(), &address) == 1 || host == "host.docker.internal" ||
         host == "host.containers.internal";
}

bool IsListed(const std::vector<std::string>& allowed, const std::string& origin) {
  return std::ranges::any_of(
      allowed, [&](const std::string& entry) { return entry == "*" || entry == origin; });
}

}  // namespace

absl::Status BrowserPolicy::Check(const RequestHead& request) const {
  const std::string authority = Lower(request.Header("host"));
  const std::string host = HostOf(authority);
  const bool is_own_name = has_credentials || host.empty() || CannotBeRebound(host) ||
                           host == Lower(loopback_host) ||
                           std::ranges::any_of(allowed_origins, [&](const std::string& entry) {
                             return entry == "*" || HostOf(AuthorityOf(entry)) == host;
                           });
  if (!is_own_name && !loopback_host.empty()) {
    return HttpError(
        403,
        Cat("this server listens on loopback without a key, so it does not answer to the name ",
            Excerpt(host), "; add --allow-origin http://", Excerpt(host)));
  }
  if (!request.headers.contains("origin")) return absl::OkStatus();
  const std::string origin = Lower(request.Header("origin"));
  const bool is_own_page = is_own_name && !authority.empty() && AuthorityOf(origin) == authority;
  if (is_own_page || IsListed(allowed_origins, origin)) return absl::OkStatus();
  return HttpError(
      403, Cat("pages from ", Excerpt(origin), " may not use this server; see --allow-origin"));
}

HeaderList BrowserPolicy::CorsHeaders(const RequestHead& request) const {
  const std::string origin(request.Header("origin"));
  if (origin.empty() || !IsListed(allowed_origins, Lower(origin))) return {};
  HeaderList headers = {{"Access-Control-Allow-Origin", origin}, {"Vary", "Origin"}};
  if (request.method != "OPTIONS") {
    headers.emplace_back("Access-Control-Expose-Headers", "*");
    return headers;
  }
  headers.insert(headers.end(), {{"Access-Control-Allow-Methods", "GET, POST"},
                                 {"Access-Control-Allow-Headers",
                                  Cat(request.Header("access-control-request-headers"))},
                                 {"Access-Control-Max-Age", "600"}});
  return headers;
}

}  // namespace reprise
