#include "server/cli/flags/parser.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <stdexcept>

#include "engine/base/status.h"
#include "engine/errors.h"
#include "server/cli/flags/suggestions.h"

namespace reprise {
namespace {

// The long names of a command's flags, with their dashes.
std::vector<std::string> FlagsOf(const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::Option* flag : command.get_options()) {
    if (flag == command.get_help_ptr() || flag->get_lnames().empty()) continue;
    names.push_back("--" + flag->get_lnames().front());
  }
  return names;
}

// Sets each flag that the command line left out from its REPRISE_ variable. CLI11 could do this,
// but it would count a variable as a given flag, which --target may exclude.
void ReadVariables(const CLI::App& serve, CLI::App& command) {
  for (const std::string& name : FlagsOf(serve)) {
    const std::string variable = VariableFor(name);
    const char* value = std::getenv(variable.c_str());
    CLI::Option* option = command.get_option_no_throw(name);
    if (value == nullptr || option == nullptr || option->count() > 0) continue;
    // An empty variable counts as unset. But an empty one for a server's keys or TLS is passed on
    // and refused, because ignoring it would leave the server open.
    if (*value == 0 && (&command != &serve || !IsAboutAccess(variable))) continue;
    try {
      option->add_result(std::string(value))->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(variable, error.what());
    }
  }
}

// Describes the words that a command did not expect. Only flags are quoted, because any other word
// may be a key or part of a prompt.
std::string DescribeExtras(const CLI::App& command) {
  std::string flags;
  for (const std::string& word : command.remaining()) {
    if (!word.starts_with("--") || word == "--") continue;
    const std::string flag = word.substr(0, word.find('='));
    flags +=
        Cat(flags.empty() ? " " : ", ", flag, " (", AdviceForFlag(flag, FlagsOf(command)), ")");
  }
  return flags.empty() ? Cat(command.get_name(), " got a word too many, or an unknown flag")
                       : Cat(command.get_name(), " has no such flag:", flags);
}

}  // namespace

void Flag::Require() const { option_->required(); }
void Flag::AllowRepeats() const { option_->take_all(); }
void Flag::Exclude(Flag other) const { option_->excludes(other.option_); }
void Flag::Need(Flag other) const { option_->needs(other.option_); }

Flag Command::Add(const std::string& name, const char* type,
                  const std::function<void(const std::string&)>& take,
                  const std::string& help) const {
  const auto callback = [name = name.substr(0, name.find(',')), take](const CLI::results_t& texts) {
    try {
      for (const std::string& text : texts) take(text);
    } catch (const std::invalid_argument& error) {
      throw CLI::ValidationError(name, error.what());
    }
    return true;
  };
  return Flag(app_->add_option(name, CLI::callback_t(callback), help)->type_name(type));
}

Flag Command::AddSwitch(const std::string& name, bool& field, const std::string& help) const {
  return Flag(app_->add_flag(name, field, help));
}

Flag Command::AddSwitch(const std::string& name, std::optional<bool>& field,
                        const std::string& help) const {
  return Flag(app_->add_flag_function(
      Cat(name, ",!--no", name.substr(1)), [&field](int64_t votes) { field = votes > 0; }, help));
}

void Command::SetFooter(const std::string& text) const { app_->footer(text); }

Parser::Parser()
    : app_(std::make_unique<CLI::App>("Serves language models over gRPC and HTTP.", "reprise")) {
  app_->set_version_flag("--version", "reprise " REPRISE_VERSION);
  app_->require_subcommand(0, 1);
}

Parser::~Parser() = default;

Command Parser::AddCommand(const char* name, const char* help, const Action& action) {
  return Command(*app_->add_subcommand(name, help)->callback([this, action] { chosen_ = action; }));
}

absl::StatusOr<Parser::Action> Parser::Parse(int argc, char** argv) {
  try {
    app_->parse(argc, argv);
    if (app_->get_subcommands().empty()) throw CLI::RequiredError("A command");
    ReadVariables(*app_->get_subcommand("serve"), *app_->get_subcommands().front());
    return chosen_;
  } catch (const CLI::Success& help) {
    return [this, help] {
      app_->exit(help);
      return absl::OkStatus();
    };
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app_->get_subcommands();
    const bool has_extras =
        dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr && !chosen.empty();
    return Error(ErrorReason::kBadRequest,
                 Cat(has_extras ? DescribeExtras(*chosen[0]) : error.what(), "; see --help"));
  }
}

bool Parser::Chose(const char* command) const { return app_->got_subcommand(command); }

std::vector<UnknownVariable> Parser::UnknownVariables() const {
  std::vector<std::string> known = FlagsOf(*app_->get_subcommand("serve"));
  for (std::string& name : known) name = VariableFor(name);
  return FindUnknownVariables(known, environ);
}

std::string Parser::Peek(const std::string& name, int argc, char** argv) {
  CLI::App app;
  app.allow_extras()->set_help_flag();
  const CLI::Option* option = app.add_option(name)->envname(VariableFor(name));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError&) {
    return "";  // Parse will say why.
  }
  return option->results().empty() ? "" : option->results().back();
}

}  // namespace reprise
