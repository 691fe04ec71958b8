#pragma once

#include <map>
#include <string>

#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace reprise {

using Samples = std::map<std::string, double>;  // By name and labels, without "reprise_".

// A command that has bash run `line`, in which "$@" is `reprise serve` and its flags.
inline Arguments ServeFromShell(const std::string& line) {
  return {"bash", "-c", line, "bash", ProgramPath("reprise"), "serve"};
}

// `reprise serve` on the CPU, on free ports of loopback.
class RunningServer {
 public:
  // Returns once it listens. `command` is what comes before the flags.
  explicit RunningServer(const Arguments& flags, const Variables& variables = {},
                         const Arguments& command = Reprise({"serve"}));

  // Waits until it is ready, and gives the grpcurl line that it printed.
  std::string AwaitReady();
  Samples Scrape() const;

  Process& process() { return process_; }
  const std::string& address() const { return address_; }
  const std::string& metrics_address() const { return metrics_address_; }

 private:
  Process process_;
  std::string address_;
  std::string metrics_address_;
};

}  // namespace reprise
