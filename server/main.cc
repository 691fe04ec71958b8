// The commands and their flags. Flags and the environment are read here and in server/flags, and
// handed on as plain structs.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "server/commands/commands.h"
#include "server/flags/engine_flags.h"
#include "server/flags/network_flags.h"
#include "server/flags/parser.h"
#include "server/flags/readers.h"
#include "server/log.h"

namespace reprise {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;
constexpr char kLogFormat[] = "--log-format";

std::string ReadHubName(const std::string& text) {
  if (!IsHubName(text)) Refuse("a hub name of the form org/name or org/name:Q4_K_M", text);
  return text;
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

  // Gives the exit status.
  int Run(int argc, char** argv) {
    // First, so that a mistake in another flag is reported in this format too.
    const bool json = Parser::Peek(kLogFormat, argc, argv) == "json";
    StartLogging(json ? LogFormat::kJson : LogFormat::kText);
    const absl::StatusOr<Parser::Action> action = parser_.Parse(argc, argv);
    absl::Status status = action.ok() ? (*action)() : action.status();
    if (status.ok() && !std::cout.flush()) status = absl::DataLossError("cannot write the output");
    if (!status.ok()) LogError(std::string(status.message()));
    FlushLog();
    if (status.ok()) return EXIT_SUCCESS;
    return ReasonOf(status) == ErrorReason::kBadRequest ? kWrongUsage : kFailure;
  }

 private:
  Command AddCommand(const char* name, const char* help, const Parser::Action& action) {
    const Command command = parser_.AddCommand(name, help, action);
    const auto check = [](const std::string& text) { ReadChoice({"text", "json"}, text); };
    command.Add(kLogFormat, "text|json", check, "Default: text");
    return command;
  }

  void AddServe() {
    const Command command =
        AddCommand("serve", "Serve a model over gRPC", [&] { return Serve(model_, serve_); });
    AddEngineFlags(command, model_);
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
    command.Add("--seed", "N", request_.seed, ReadInteger<uint64_t>, "Makes an answer repeatable");
    command.SetFooter("A sampling flag that is not given takes the model's default.");
  }

  void AddGenerate() {
    const Command command = AddCommand("generate", "Stream one chat answer", [&] {
      return target_.address.empty() ? GenerateInProcess(model_, request_)
                                     : GenerateAt(target_, request_);
    });
    request_.input.messages = {{.role = "user"}};
    command
        .Add("PROMPT", "TEXT", request_.input.messages[0].content, ReadText, "What the user says")
        .Require();
    const Flag target =
        AddTargetFlags(command, target_, "Ask this server instead of loading a model");
    for (const Flag flag : AddEngineFlags(command, model_)) flag.Exclude(target);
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
    AddSamplingFlags(command);
  }

  void AddBench() {
    const Command command = AddCommand("bench", "Measure speed in process", [&] {
      ASSIGN_OR_RETURN(const std::vector<BenchCase> cases, BenchCases());
      return Bench(model_, cases, json_);
    });
    AddEngineFlags(command, model_);
    const auto add_list = [&](const char* name, std::vector<int>& list, const char* help) {
      command.Add(name, "N,...", list, ReadCounts, Cat(help, ". Default: ", list[0]));
    };
    add_list("--prompt-tokens", prompt_tokens_, "In each prompt");
    add_list("--output-tokens", output_tokens_, "In each answer");
    add_list("--concurrency", concurrency_, "Streams at once");
    command.AddSwitch("--json", json_, "One JSON object a line");
    command.SetFooter("Lists of equal length, or of one, run several cases on one load.");
  }

  absl::StatusOr<std::vector<BenchCase>> BenchCases() const {
    const std::vector<size_t> sizes = {prompt_tokens_.size(), output_tokens_.size(),
                                       concurrency_.size()};
    const size_t count = std::ranges::max(sizes);
    if (std::ranges::any_of(sizes, [&](size_t size) { return size != 1 && size != count; })) {
      return Error(ErrorReason::kBadRequest,
                   "--prompt-tokens, --output-tokens and --concurrency take lists of equal length "
                   "or of one, and have lengths " +
                       absl::StrJoin(sizes, ", "));
    }
    std::vector<BenchCase> cases(count);
    for (size_t i = 0; i < count; ++i) {
      cases[i] = {prompt_tokens_[i % sizes[0]], output_tokens_[i % sizes[1]],
                  concurrency_[i % sizes[2]]};
    }
    return cases;
  }

  void AddVerify() {
    AddBackendFlags(AddCommand("verify", "Hold a back end against the reference, op by op",
                               [&] { return VerifyBackend(model_); }),
                    model_);
  }

  void AddInspect() {
    const Command command =
        AddCommand("inspect", "Print the recorded layer, its bindings and the memory plan",
                   [&] { return Inspect(model_, dot_); });
    AddEngineFlags(command, model_);
    command.AddSwitch("--dot", dot_, "For Graphviz");
  }

  void AddPull() {
    const Command command =
        AddCommand("pull", "Download a model, and print its folder or GGUF file",
                   [&] { return Pull(model_); });
    command.Add("MODEL", "org/name[:TAG]", model_.engine.model, ReadHubName, "On the hub")
        .Require();
    AddRevision(command, model_);
  }

  void AddHealth() {
    const Command command =
        AddCommand("health", "Exit with 0 if a server is ready", [&] { return Health(checked_); });
    AddTargetFlags(command, checked_, "Default: " + checked_.address);
  }

  Parser parser_;
  ModelFlags model_ = DefaultModelFlags();
  ServeFlags serve_;
  Request request_;
  Target target_;
  Target checked_ = {.address = serve_.listen.ToString()};
  std::vector<int> prompt_tokens_ = {BenchCase().prompt_tokens};
  std::vector<int> output_tokens_ = {BenchCase().output_tokens};
  std::vector<int> concurrency_ = {BenchCase().concurrency};
  bool json_ = false;
  bool dot_ = false;
};

}  // namespace
}  // namespace reprise

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in declaring a flag throws this far.
int main(int argc, char** argv) { return reprise::CommandLine().Run(argc, argv); }
