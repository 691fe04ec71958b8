// As much of CLI11 as the commands use. Its header is slow to compile, so one file includes it.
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

// Flags and commands are handles to what the Parser owns.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  void Require() const;
  void AllowRepeats() const;
  // These two are about the command line alone, not about variables.
  void Exclude(Flag other) const;
  void Need(Flag other) const;

 private:
  CLI::Option* option_;
};

class Command {
 public:
  explicit Command(CLI::App& app) : app_(&app) {}

  // A name without dashes is an argument's, and "--flag,ARGUMENT" is both. `type` stands for the
  // value in the help.
  Flag Add(const std::string& name, const char* type,
           const std::function<void(const std::string&)>& take, const std::string& help) const;
  // `read` is one of server/cli/flags/readers.h, or like them.
  template <typename Field, typename Value>
  Flag Add(const std::string& name, const char* type, Field& field,
           Value (*read)(const std::string&), const std::string& help) const {
    return Add(name, type, [&field, read](const std::string& text) { field = read(text); }, help);
  }

  Flag AddSwitch(const std::string& name, bool& field, const std::string& help) const;
  // With --no-NAME beside it.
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

  // Sets the fields, and gives what to do: the command's action, or printing help. REPRISE_<FLAG>
  // stands for each flag of `serve`, in any command that has the flag. An error is BAD_REQUEST.
  absl::StatusOr<Action> Parse(int argc, char** argv);

  // Whether the command line named `command`. Call it after Parse.
  bool Chose(const char* command) const;
  // Those of the environment that stand for no flag.
  std::vector<UnknownVariable> UnknownVariables() const;

  // The text of one flag of `serve` or of its variable, whatever is wrong with the others.
  static std::string Peek(const std::string& name, int argc, char** argv);

 private:
  std::unique_ptr<CLI::App> app_;
  Action chosen_;
};

}  // namespace reprise
