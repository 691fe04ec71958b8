// The HTTP server: OpenAI's and Anthropic's APIs, a health check, and a page to try the model in.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/address.h"
#include "server/core/front_end.h"
#include "server/http/limits.h"

namespace reprise {

struct HttpOptions {
  Address listen;
  std::vector<std::string> allowed_origins;  // As in BrowserPolicy.
  HttpLimits limits;
};

class HttpServer {
 public:
  // `front_end` must outlive the result.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const HttpOptions& options,
                                                           FrontEnd& front_end);
  // Calls BeginStop, and waits until every connection has closed.
  ~HttpServer();

  // Closes the front end, and gives clients a second to read what has been sent. It does not wait
  // for them, so another transport can give its clients the same second.
  void BeginStop();

  // Has the actual port, even if the options asked for port 0.
  const Address& address() const;

 private:
  struct Impl;
  explicit HttpServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace reprise
