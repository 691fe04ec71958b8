// Running the real binary, and other programs, as a user would.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "tests/support/paths.h"

namespace reprise {

using Arguments = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

std::string Contents(const std::filesystem::path& file);
// Makes the folders above `file` too.
void Save(const std::filesystem::path& file, std::string_view contents);
std::vector<std::string> Lines(const std::string& text);
testing::AssertionResult Has(std::string_view text, std::string_view part);

// Polls. The limit is only there to end a test that would otherwise hang.
bool Eventually(const std::function<bool()>& condition);

struct Outcome {
  int status = 0;  // Negative if a signal killed the process.
  std::string out;
  std::string err;
};

// Whether a command printed no result, and ended its log with one error that has `cause`.
testing::AssertionResult Failed(const Outcome& outcome, int status, std::string_view cause);

// Of the test's own environment it gets PATH alone. Its home is empty, and it is offline unless
// `variables` has an HF_ENDPOINT.
class Process {
 public:
  explicit Process(const Arguments& command, Variables variables = {});
  ~Process();

  std::string out() const { return Contents(home_.path() / "out"); }
  std::string err() const { return Contents(home_.path() / "err"); }
  bool HasExited();
  // Whether `part` came to standard error before the process ended.
  bool AwaitLog(std::string_view part);
  Outcome Wait();
  void Signal(int signal);
  Outcome Stop(int signal);
  // Bytes, by their name in /proc/PID/status: VmRSS, or its peak, VmHWM.
  int64_t Memory(const std::string& name) const;

 private:
  TempFolder home_;
  pid_t pid_ = 0;  // 0 once it has ended.
  int status_ = 0;
};

Arguments Join(Arguments first, const Arguments& second);
inline Arguments Reprise(const Arguments& arguments) {
  return Join({ProgramPath("reprise")}, arguments);
}
inline Outcome Shell(const std::string& line, const Variables& variables = {}) {
  return Process({"sh", "-c", line}, variables).Wait();
}
inline bool HasGrpcurl() { return Shell("command -v grpcurl").status == 0; }
inline constexpr char kNoGrpcurl[] = "put grpcurl on PATH; scripts/test does where micromamba is";
inline Outcome RunReprise(const Arguments& arguments, const Variables& variables = {}) {
  return Process(Reprise(arguments), variables).Wait();
}

}  // namespace reprise
