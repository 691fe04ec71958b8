// A thin wrapper for the parts of CLI11 that the commands use. CLI11's header is slow to compile,
// so only parser.cc includes it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cli/flags/variables.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace reprise {

// Flag and Command are cheap handles to objects that the Parser owns.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  void Require() const;
  void AllowRepeats() const;
  // Exclude and Need apply only to the command line, and not to REPRISE_ variables.
  void Exclude(Flag other) const;
  void Need(Flag other) const;

 private:
  CLI::Option* option_;
};

class Command {
 public:
  explicit Command(CLI::App& app) : app_(&app) {}

  // Adds a flag, and calls `take` with each value given for it. A name without dashes is a
  // positional argument, and "--flag,ARGUMENT" may be given either way. `type` stands for the value
  // in the help.
  Flag Add(const std::string& name, const char* type,
           const std::function<void(const std::string&)>& take, const std::string& help) const;
  // Adds a flag that sets `field`. `read` parses the text, like the functions of
  // server/cli/flags/readers.h.
  template <typename Field, typename Value>
  Flag Add(const std::string& name, const char* type, Field& field,
           Value (*read)(const std::string&), const std::string& help) const {
    return Add(name, type, [&field, read](const std::string& text) { field = read(text); }, help);
  }

  Flag AddSwitch(const std::string& name, bool& field, const std::string& help) const;
  // Also adds --no-NAME, which sets `field` to false.
  Flag AddSwitch(const std::string& name, std::optional<bool>& field,
                 const std::string& help) const;
  void SetFooter(const std::string& text) const;

 private:
  CLI::App* app_;
};

class Parser {
 public:
  using Action = std::function<absl::Status()>;

  Parser();
  ~Parser();

  Command AddCommand(const char* name, const char* help, const Action& action);

  // Sets the flags' fields, and returns what to do: run the command's action, or print help. Each
  // flag of `serve` may also come from a variable REPRISE_<FLAG>, in any command that has the flag.
  // An error is BAD_REQUEST.
  absl::StatusOr<Action> Parse(int argc, char** argv);

  // Whether the command line named `command`. Call it after Parse.
  bool Chose(const char* command) const;
  // The REPRISE_ variables of the environment that stand for no flag.
  std::vector<UnknownVariable> UnknownVariables() const;

  // The text of one flag of `serve`, or of its variable, before Parse and even if other flags are
  // wrong.
  static std::string Peek(const std::string& name, int argc, char** argv);

 private:
  std::unique_ptr<CLI::App> app_;
  Action chosen_;
};

}  // namespace reprise
