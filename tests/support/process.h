// Runs the real binary and other programs as a user would, with the helpers for files and text that
// such tests need.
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

// A new, empty folder, which the destructor removes.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// The file's bytes, or "" if it cannot be read.
std::string Contents(const std::filesystem::path& file);
// Writes `file`, and creates the folders above it.
void Save(const std::filesystem::path& file, std::string_view contents);
std::vector<std::string> Lines(const std::string& text);
// Whether `text` contains `part`. A failure prints both.
testing::AssertionResult Has(std::string_view text, std::string_view part);

// Polls until `condition` holds. Returns false after 3 minutes, a limit that only ends a test that
// would otherwise hang.
bool Eventually(const std::function<bool()>& condition);

// Whether this build's programs run under AddressSanitizer or ThreadSanitizer. It is asked at run
// time, because uninstrumented test code may be linked with instrumented libraries.
bool IsSanitized();

// How a process ended, and what it printed.
struct Outcome {
  int status = 0;  // The exit status, or minus the number of the signal that killed it.
  std::string out;
  std::string err;
};

// Whether a command exited with `status`, printed nothing to standard output, and logged exactly
// one error, which is its last line and contains `cause`.
testing::AssertionResult Failed(const Outcome& outcome, int status, std::string_view cause);

// A child process, which the destructor kills. It inherits only PATH from the test's environment,
// and gets an empty home folder. HF_HUB_OFFLINE is set unless `variables` has HF_ENDPOINT.
class Process {
 public:
  explicit Process(const Arguments& command, Variables variables = {});
  ~Process();

  std::string out() const { return Contents(home_.path() / "out"); }
  std::string err() const { return Contents(home_.path() / "err"); }
  bool HasExited();
  // Waits until standard error contains `part`. Returns false if the process ends first.
  bool AwaitLog(std::string_view part);
  Outcome Wait();
  void Signal(int signal);
  Outcome Stop(int signal);
  // A memory figure of /proc/PID/status in bytes, such as VmRSS or its peak, VmHWM.
  int64_t Memory(const std::string& name) const;

 private:
  TempFolder home_;
  pid_t pid_ = 0;  // 0 once the process has ended.
  int status_ = 0;
};

Arguments Join(Arguments first, const Arguments& second);
// The command line that runs this build's `reprise` with `arguments`.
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
