// Runs `reprise serve` as a child process, and scrapes its metrics.
#pragma once

#include <map>
#include <string>

#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace reprise {

// Metric values, by name and labels, without the prefix "reprise_".
using Samples = std::map<std::string, double>;

// A command that has bash run `line`, in which "$@" is `reprise serve` and its flags.
inline Arguments ServeFromShell(const std::string& line) {
  return {"bash", "-c", line, "bash", ProgramPath("reprise"), "serve"};
}

// `reprise serve` on the CPU, on free ports of loopback.
class RunningServer {
 public:
  // Returns once the server listens, which is before the model has loaded. `command` is what comes
  // before the flags.
  explicit RunningServer(const Arguments& flags, const Variables& variables = {},
                         const Arguments& command = Reprise({"serve"}));

  // Waits until the model has loaded, and returns the grpcurl command that the server printed.
  std::string AwaitReady();
  Samples Scrape() const;

  Process& process() { return process_; }
  const std::string& address() const { return address_; }
  const std::string& http_address() const { return http_address_; }  // Empty without HTTP.
  const std::string& metrics_address() const { return metrics_address_; }

 private:
  Process process_;
  std::string address_;
  std::string http_address_;
  std::string metrics_address_;
};

}  // namespace reprise
