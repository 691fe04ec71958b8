// Keeps web pages of other sites from using the server through their visitor's browser.
//
// A browser names the page's site in Origin with every POST, so a foreign origin is refused. By DNS
// rebinding, a page can make its own name lead to the server, and Origin then equals Host. So that
// match counts only if the name cannot be rebound, or if the page would still lack a credential.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/http/message.h"

namespace reprise {

struct BrowserPolicy {
  // In lower case, such as "https://app.example:8443". "*" allows every origin.
  std::vector<std::string> allowed_origins;
  // The server needs a key or has TLS, either of which defeats rebinding.
  bool has_credentials = false;
  // If the server listens only on loopback, the host that it was given. Then no client has a reason
  // to know it by a foreign name, so Host is checked even without Origin.
  std::string loopback_host;

  // An HttpError with 403, or OK.
  absl::Status Check(const RequestHead& request) const;
  // The CORS headers that let an allowed origin read the response, or none.
  HeaderList CorsHeaders(const RequestHead& request) const;
};

}  // namespace reprise
