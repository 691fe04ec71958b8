// The commands and their flags. Flags and the environment are read here and in server/cli/flags,
// and handed on as plain structs.

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "server/base/log.h"
#include "server/base/process_setup.h"
#include "server/cli/commands/commands.h"
#include "server/cli/flags/bench_flags.h"
#include "server/cli/flags/engine_flags.h"
#include "server/cli/flags/network_flags.h"
#include "server/cli/flags/parser.h"
#include "server/cli/flags/readers.h"

namespace reprise {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;
constexpr char kLogFormat[] = "--log-format";

std::string ReadHubName(const std::string& text) {
  if (!IsHubName(text)) Refuse("a hub name of the form org/name or org/name:Q4_K_M", text);
  return text;
}

std::pair<uint32_t, float> ReadBias(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == text.npos) Refuse("a token's id and its bias, such as 42=-100", text);
  return {ReadInteger<uint32_t>(text.substr(0, equals)), ReadFloat(text.substr(equals + 1))};
}

LogLevel ReadLogLevel(const std::string& text) {
  const std::vector<std::string> names = {"debug", "info", "warning", "error"};  // As in LogLevel.
  const std::string lower = absl::AsciiStrToLower(text);
  const std::string name = ReadChoice(names, lower == "warn" ? "warning" : lower);
  return static_cast<LogLevel>(std::ranges::find(names, name) - names.begin());
}

class CommandLine {
 public:
  CommandLine() {
    AddServe();
    AddGenerate();
    AddBench();
    AddVerify();
    AddInspect();
    AddPull();
    AddHealth();
  }

  // Returns the exit status.
  int Run(int argc, char** argv) {
    // Read --log-format first, so that a mistake in another flag is reported in that format too.
    const bool json = Parser::Peek(kLogFormat, argc, argv) == "json";
    StartLogging(json ? LogFormat::kJson : LogFormat::kText);
    const absl::StatusOr<Parser::Action> action = parser_.Parse(argc, argv);
    if (parser_.Chose("serve")) MakeLogNonBlocking();
    SetLogLevel(log_level_);
    absl::Status status = action.ok() ? CheckVariables() : action.status();
    if (status.ok()) status = (*action)();
    if (status.ok() && !std::cout.flush()) status = absl::DataLossError("cannot write the output");
    if (!status.ok()) LogError(std::string(status.message()));
    FlushLog();
    if (status.ok()) return EXIT_SUCCESS;
    return ReasonOf(status) == ErrorReason::kBadRequest ? kWrongUsage : kFailure;
  }

 private:
  // Warns of unknown REPRISE_ variables. One about keys or TLS is an error for a command that uses
  // the network. No message quotes a variable's value, which may be a key.
  absl::Status CheckVariables() const {
    const bool connects =
        parser_.Chose("serve") || parser_.Chose("health") || !target_.address.empty();
    for (const auto& [name, nearest, is_about_access] : parser_.UnknownVariables()) {
      const std::string fact = Cat(name, " is not a variable of reprise");
      if (is_about_access && connects) {
        return Error(ErrorReason::kBadRequest,
                     Cat(fact, ", and looks like a setting for keys or TLS, which must not be ",
                         "ignored; the nearest is ", nearest, ", so use that or unset it"));
      }
      LogWarning(Cat(fact, ", and is ignored; the nearest is ", nearest));
    }
    return absl::OkStatus();
  }

  Command AddCommand(const char* name, const char* help, const Parser::Action& action) {
    const Command command = parser_.AddCommand(name, help, action);
    const auto check = [](const std::string& text) { ReadChoice({"text", "json"}, text); };
    command.Add(kLogFormat, "text|json", check, "Default: text");
    command.Add("--log-level", "LEVEL", log_level_, ReadLogLevel,
                "debug, info, warning or error. Default: info");
    return command;
  }

  // Adds the flags for a local engine and for a server, which exclude each other. Returns --target.
  Flag AddModelOrTarget(Command command, const char* note = "") {
    const Flag target =
        AddTargetFlags(command, target_, Cat("Ask this server instead of loading a model", note));
    for (const Flag flag : AddEngineFlags(command, model_)) flag.Exclude(target);
    return target;
  }

  void AddServe() {
    const Command command = AddCommand("serve", "Serve a model over gRPC and HTTP",
                                       [&] { return Serve(model_, serve_); });
    AddEngineFlags(command, model_, "--model,MODEL");
    AddServeFlags(command, serve_, model_.engine);
    command.SetFooter(
        "Each flag can also be set as a variable: REPRISE_MAX_CONTEXT for --max-context.");
  }

  void AddSamplingFlags(Command command) {
    SamplingFields& fields = request_.sampling;
    command.Add("--temperature", "X", fields.temperature, ReadFloat, "0 picks the likeliest token");
    command.Add("--top-k", "N", fields.top_k, ReadInteger<uint32_t>, "0 keeps every token");
    command.Add("--top-p", "X", fields.top_p, ReadFloat, "1 keeps every token");
    command.Add("--min-p", "X", fields.min_p, ReadFloat, "0 keeps every token");
    command.Add("--repetition-penalty", "X", fields.repetition_penalty, ReadFloat, "1 is none");
    command.Add("--presence-penalty", "X", fields.presence_penalty, ReadFloat, "0 is none");
    command.Add("--frequency-penalty", "X", fields.frequency_penalty, ReadFloat, "0 is none");
    const auto add_bias = [&](const std::string& text) {
      if (!request_.logit_bias.insert(ReadBias(text)).second) Refuse("each token once", text);
    };
    command.Add("--logit-bias", "ID=X", add_bias, "Added to a token's logit. May be repeated")
        .AllowRepeats();
    command.Add("--seed", "N", request_.seed, ReadInteger<uint64_t>, "Makes an answer repeatable");
    command.SetFooter("A sampling flag that is not given takes the model's default.");
  }

  void AddGenerate() {
    const Command command = AddCommand("generate", "Stream one chat answer", [&] {
      return target_.address.empty() ? GenerateInProcess(model_, request_)
                                     : GenerateAt(target_, request_);
    });
    request_.input.messages = {{.role = "user"}};
    std::vector<ChatMessage>& messages = request_.input.messages;
    const auto set_prompt = [&messages](const std::string& text) {
      messages.back().content = text == "-" ? ReadStandardInput() : ReadText(text);
    };
    command.Add("PROMPT", "TEXT", set_prompt, "What the user says, or - for standard input")
        .Require();
    const auto add_system = [&messages](const std::string& text) {
      messages.insert(messages.begin(), {"system", ReadText(text)});
    };
    command.Add("--system", "TEXT", add_system, "A system message. Default: the template's own");
    AddModelOrTarget(command);
    command.Add("--adapter", "NAME", request_.adapter, ReadText,
                "The adapter that answers. Default: the one of --lora, if there is just one");
    command.Add("--max-tokens", "N", request_.max_tokens, ReadInteger<uint32_t, 1>,
                "Default: until the model stops or the context is full");
    command
        .Add(
            "--stop", "TEXT",
            [&](const std::string& text) { request_.stop.push_back(ReadText(text)); },
            "End before this text. May be repeated")
        .AllowRepeats();
    command.AddSwitch("--thinking", request_.input.thinking,
                      "Whether a reasoning model thinks first. Default: its template decides");
    command.Add("--json-schema", "FILE", request_.json_schema, ReadTextFile,
                "A JSON Schema that the answer satisfies");
    AddSamplingFlags(command);
  }

  void AddBench() {
    const Command command = AddCommand("bench", "Measure speed, in process or of a server", [&] {
      ASSIGN_OR_RETURN(const std::vector<LoadCase> cases, bench_.Cases());
      return target_.address.empty() ? Bench(model_, cases, bench_.json)
                                     : BenchAt(target_, cases, bench_.load, bench_.json);
    });
    AddBenchFlags(command, bench_,
                  AddModelOrTarget(command, ", or the URL of any OpenAI-style server"));
  }

  void AddVerify() {
    AddBackendFlags(AddCommand("verify", "Hold a back end against the reference, op by op",
                               [&] { return VerifyBackend(model_); }),
                    model_);
  }

  void AddInspect() {
    const Command command = AddCommand(
        "inspect", "Print the recorded layers, their bindings, the memory plan and the kernels",
        [&] { return Inspect(model_, dot_); });
    AddEngineFlags(command, model_);
    command.AddSwitch("--dot", dot_, "For Graphviz");
  }

  void AddPull() {
    const Command command =
        AddCommand("pull", "Download a model, and print its folder or GGUF file",
                   [&] { return Pull(model_, pulls_adapter_); });
    command.Add("MODEL", "org/name[:TAG]", model_.engine.model, ReadHubName, "On the hub")
        .Require();
    AddRevision(command, model_);
    command.AddSwitch("--adapter", pulls_adapter_, "It is a PEFT adapter, for --lora");
  }

  void AddHealth() {
    const Command command = AddCommand("health", "Exit with 0 if a server is ready",
                                       [&] { return Health(health_target_); });
    AddTargetFlags(command, health_target_, "Default: " + health_target_.address);
  }

  Parser parser_;
  LogLevel log_level_ = LogLevel::kInfo;
  ModelFlags model_ = DefaultModelFlags();
  ServeFlags serve_;
  Request request_;
  Target target_;
  Target health_target_ = {.address = serve_.listen.ToString()};
  BenchFlags bench_;
  bool dot_ = false;
  bool pulls_adapter_ = false;
};

}  // namespace
}  // namespace reprise

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in declaring a flag throws this far.
int main(int argc, char** argv) {
  reprise::OpenStandardDescriptors();
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails, and is reported.
  return reprise::CommandLine().Run(argc, argv);
}
