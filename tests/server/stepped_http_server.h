// The HTTP server over a SteppedFrontEnd.
#pragma once

#include <memory>
#include <string>

#include "server/http/server.h"
#include "tests/server/http_client.h"
#include "tests/server/stepped_front_end.h"

namespace reprise {

struct SteppedHttpOptions {
  EngineOptions engine;
  ReaderLimits readers;
  HttpLimits limits;
  CredentialFlags credentials;
  std::vector<std::string> allowed_origins;
  int context = kTinyContext;
  bool holds_steps = false;  // Whether the gate starts shut.
};

class SteppedHttpServer : public SteppedFrontEnd {
 public:
  explicit SteppedHttpServer(const SteppedHttpOptions& options = {})
      : SteppedFrontEnd(options.engine, options.readers, WithContext(options.context),
                        options.credentials),
        http(HttpServer::Start({{"127.0.0.1", 0}, options.allowed_origins, options.limits},
                               *front_end)
                 .value()),
        address(http->address().ToString()) {
    if (!options.holds_steps) gate.Open();
  }

  // Each has a connection of its own.
  HttpReply Exchange(const std::string& request) const {
    return HttpClient(address).Exchange(request);
  }
  HttpReply Post(const std::string& path, const Json& body, const std::string& headers = "") const {
    return HttpClient(address).Post(path, body, headers);
  }

  std::unique_ptr<HttpServer> http;
  const std::string address;

 private:
  static Checkpoint WithContext(int context) {
    Checkpoint checkpoint = TinyCheckpoint();
    checkpoint.config.max_context = context;
    return checkpoint;
  }
};

}  // namespace reprise
