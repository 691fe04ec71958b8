#include "tests/server/running_server.h"

#include <stdexcept>

#include "server/hub/http.h"

namespace reprise {
namespace {

std::string Between(const std::string& text, const std::string& before, char after) {
  const size_t start = text.find(before) + before.size();
  return text.substr(start, text.find(after, start) - start);
}

// The defaults are variables, so that a test's flags override them.
Variables WithDefaults(Variables variables) {
  variables.insert({{"REPRISE_BACKEND", "cpu"},
                    {"REPRISE_LISTEN", "127.0.0.1:0"},
                    {"REPRISE_HTTP_LISTEN", "127.0.0.1:0"},
                    {"REPRISE_METRICS_LISTEN", "127.0.0.1:0"}});
  return variables;
}

}  // namespace

RunningServer::RunningServer(const Arguments& flags, const Variables& variables,
                             const Arguments& command)
    : process_(Join(command, flags), WithDefaults(variables)) {
  if (!process_.AwaitLog("/metrics")) throw std::runtime_error(process_.err());
  address_ = Between(process_.err(), "listening on ", ',');
  if (process_.err().find("HTTP at ") != std::string::npos) {
    const std::string url = Between(process_.err(), "HTTP at ", ' ');
    http_address_ = Between(url, "://", '/');
  }
  metrics_address_ = Between(process_.err(), "metrics at http://", '/');
}

std::string RunningServer::AwaitReady() {
  Eventually([&] { return process_.HasExited() || process_.out().ends_with('\n'); });
  if (process_.out().empty()) throw std::runtime_error(process_.err());
  return process_.out();
}

Samples RunningServer::Scrape() const {
  std::string page;
  const auto status = Get({.url = "http://" + metrics_address_ + "/metrics"}, {},
                          [&](int64_t, std::string_view bytes) {
                            page += bytes;
                            return absl::OkStatus();
                          });
  EXPECT_EQ(status.ok() ? status->status : 0, 200);
  const std::string prefix = "reprise_";
  Samples samples;
  for (const std::string& line : Lines(page)) {
    if (!line.starts_with(prefix)) continue;
    const size_t gap = line.rfind(' ');
    samples[line.substr(prefix.size(), gap - prefix.size())] = std::stod(line.substr(gap));
  }
  return samples;
}

}  // namespace reprise
