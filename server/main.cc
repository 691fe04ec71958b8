// The command line. Flags and the environment are read here, and handed on as plain structs.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/backend/registry.h"
#include "engine/base/status.h"
#include "engine/text/utf8.h"
#include "server/allowed_cpus.h"
#include "server/commands/commands.h"
#include "server/log.h"

namespace reprise {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;
constexpr int kMaxThreads = 1024;
constexpr int kMaxCount = 1 << 30;

// Readers turn a flag's text into its value. Like CLI11, they throw.

[[noreturn]] void Refuse(const std::string& expected, const std::string& text) {
  throw CLI::ValidationError(Cat("expected ", expected, ", found \"", text, "\""));
}

// CLI11's own would read 010 as octal, and -1 as 2^64 - 1.
template <typename T, T kLeast = 0, T kMost = std::numeric_limits<T>::max()>
T ReadInteger(const std::string& text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == 0 && value >= kLeast && value <= kMost) return value;
  Refuse(Cat("a whole number from ", kLeast, " to ", kMost), text);
}

constexpr auto ReadCount = ReadInteger<int, 1, kMaxCount>;

float ReadFloat(const std::string& text) {
  float value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == 0) return value;
  Refuse("a number", text);
}

std::vector<int> ReadCounts(const std::string& text) {
  std::vector<int> counts;
  for (const auto piece : absl::StrSplit(text, ',')) counts.push_back(ReadCount(Cat(piece)));
  return counts;
}

std::string ReadText(const std::string& text) {
  if (text.empty() || Utf8Stream().Add(text) != text) Refuse("UTF-8 text that is not empty", text);
  return text;
}

std::string ReadPath(const std::string& text) {
  if (text.empty()) Refuse("a name or a path", text);
  return text;
}

std::string ReadHubName(const std::string& text) {
  if (!IsHubName(text)) Refuse("a hub name of the form org/name", text);
  return text;
}

std::string ReadRevision(const std::string& text) {
  if (!IsRevision(text)) Refuse("a branch, tag or commit", text);
  return text;
}

std::string ReadChoice(const std::vector<std::string>& choices, const std::string& text) {
  if (std::ranges::count(choices, text) == 0)
    Refuse("one of " + absl::StrJoin(choices, ", "), text);
  return text;
}

std::string ReadBackend(const std::string& text) { return ReadChoice(BackendNames(), text); }

Encoding ReadQuantize(const std::string& text) {
  const std::string choice = ReadChoice({"q8_0", "q4_k"}, absl::AsciiStrToLower(text));
  return choice == "q8_0" ? Encoding::kQ8_0 : Encoding::kQ4_K;
}

LogFormat ReadLogFormat(const std::string& text) {
  return ReadChoice({"text", "json"}, text) == "json" ? LogFormat::kJson : LogFormat::kText;
}

Address ReadAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  const std::string host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (colon == text.npos || host.empty() ||
      host.find_first_of(bracketed ? ", /" : ", /:") != host.npos) {
    Refuse("HOST:PORT, such as 127.0.0.1:50051 or [::1]:50051", text);
  }
  return {host, ReadInteger<int, 0, 65535>(text.substr(colon + 1))};
}

std::string ReadTarget(const std::string& text) { return ReadAddress(text).ToString(); }

class CommandLine {
 public:
  CommandLine() {
    model_.engine.model = "Qwen/Qwen3-0.6B";
    model_.engine.backend_options.threads = std::min(AllowedCpus(), kMaxThreads);
    model_.hub = HubOptions::FromEnvironment();
    app_.set_version_flag("--version", "reprise " REPRISE_VERSION);
    app_.require_subcommand(0, 1);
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
    absl::Status status;
    try {
      app_.parse(argc, argv);
      if (app_.get_subcommands().empty()) throw CLI::RequiredError("A command");
      ReadVariables(*app_.get_subcommands().front());
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      status = Error(ErrorReason::kBadRequest, Cat(error.what(), "; see --help"));
    }
    StartLogging(log_format_);
    if (status.ok()) status = command_();
    if (status.ok() && !std::cout.flush()) status = absl::DataLossError("cannot write the output");
    if (status.ok()) return EXIT_SUCCESS;
    LogError(std::string(status.message()));
    return ReasonOf(status) == ErrorReason::kBadRequest ? kWrongUsage : kFailure;
  }

 private:
  static CLI::Option* Option(CLI::App& app, const std::string& name, const char* type,
                             const std::function<void(const std::string&)>& take,
                             const std::string& help) {
    const auto callback = [name, take](const CLI::results_t& texts) {
      try {
        for (const std::string& text : texts) take(text);
      } catch (const CLI::ValidationError& error) {
        throw CLI::ValidationError(name, error.what());
      }
      return true;
    };
    return app.add_option(name, CLI::callback_t(callback), help)->type_name(type);
  }

  template <typename Field, typename Value>
  static CLI::Option* Option(CLI::App& app, const std::string& name, const char* type, Field& field,
                             Value (*read)(const std::string&), const std::string& help) {
    return Option(
        app, name, type, [&field, read](const std::string& text) { field = read(text); }, help);
  }

  CLI::App& Command(const char* name, const char* help, const std::function<absl::Status()>& run) {
    CLI::App& command = *app_.add_subcommand(name, help);
    command.callback([this, run] { command_ = run; });
    Option(command, "--log-format", "text|json", log_format_, ReadLogFormat, "Default: text");
    return command;
  }

  // Lets REPRISE_<FLAG> stand for each flag of `serve`, in any command that has the flag. This is
  // not left to CLI11, which would count a variable as a flag that --target excludes.
  void ReadVariables(CLI::App& command) {
    for (const CLI::Option* flag : app_.get_subcommand("serve")->get_options()) {
      const std::string name = flag->get_lnames().front();
      const std::string variable =
          "REPRISE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
      const char* value = std::getenv(variable.c_str());
      CLI::Option* option = command.get_option_no_throw("--" + name);
      if (value == nullptr || *value == 0 || option == nullptr || option->count() > 0) continue;
      try {
        option->add_result(std::string(value))->run_callback();
      } catch (const CLI::ParseError& error) {
        throw CLI::ValidationError(variable, error.what());
      }
    }
  }

  CLI::Option* AddRevision(CLI::App& app) {
    return Option(app, "--revision", "NAME", model_.revision, ReadRevision,
                  "The hub's branch, tag or commit. Default: main");
  }

  std::vector<CLI::Option*> AddBackendFlags(CLI::App& app) {
    EngineOptions& engine = model_.engine;
    return {
        Option(app, "--model", "MODEL", engine.model, ReadPath,
               "A Hugging Face folder, a GGUF file, org/name, org/name:Q4_K_M or random:qwen3-14b. "
               "Default: " +
                   engine.model),
        AddRevision(app),
        Option(app, "--quantize", "q8_0|q4_k", engine.quantize, ReadQuantize,
               "Quantise float weights while loading. Default: keep them as stored"),
        Option(app, "--backend", "NAME", engine.backend, ReadBackend,
               absl::StrJoin(BackendNames(), ", ") + ". Default: " + engine.backend),
        Option(app, "--threads", "N", engine.backend_options.threads,
               ReadInteger<int, 1, kMaxThreads>, "Default: what affinity and cgroups allow"),
        app.add_flag("--fast-matmul", engine.backend_options.fast_matmul,
                     "On cuda, faster prompts, but answers may depend on the batch"),
    };
  }

  std::vector<CLI::Option*> AddEngineFlags(CLI::App& app) {
    EngineOptions& engine = model_.engine;
    std::vector<CLI::Option*> flags = AddBackendFlags(app);
    flags.insert(flags.end(),
                 {app.add_flag("--eager", engine.backend_options.eager,
                               "Run op by op, unfused, with no device graph"),
                  Option(app, "--max-context", "N", engine.max_context, ReadCount,
                         "Tokens in one request. Default: the model's, or what the KV cache holds"),
                  Option(app, "--max-sequences", "N", engine.max_sequences, ReadCount,
                         "Requests in one step. Default: by back end"),
                  Option(app, "--max-batch-tokens", "N", engine.max_batch_tokens, ReadCount,
                         "Tokens in one step. Default: by back end"),
                  Option(app, "--kv-cache-tokens", "N", engine.kv_cache_tokens, ReadCount,
                         "Size of the KV cache. Default: from free memory")});
    return flags;
  }

  void AddServe() {
    CLI::App& app =
        Command("serve", "Serve a model over gRPC", [&] { return Serve(model_, serve_); });
    AddEngineFlags(app);
    Option(app, "--served-model-name", "NAME", serve_.served_model_name, ReadText,
           "The name that clients see. Default: the hub name, or the path's last part");
    Option(app, "--listen", "HOST:PORT", serve_.listen, ReadAddress,
           "For gRPC. Default: " + serve_.listen.ToString());
    Option(app, "--metrics-listen", "HOST:PORT", serve_.metrics_listen, ReadAddress,
           "For /metrics. Default: " + serve_.metrics_listen.ToString());
    app.footer("Each flag can also be set as a variable: REPRISE_MAX_CONTEXT for --max-context.");
  }

  void AddSamplingFlags(CLI::App& app) {
    SamplingFields& fields = request_.sampling;
    Option(app, "--temperature", "X", fields.temperature, ReadFloat, "0 picks the likeliest token");
    Option(app, "--top-k", "N", fields.top_k, ReadInteger<uint32_t>, "0 keeps every token");
    Option(app, "--top-p", "X", fields.top_p, ReadFloat, "1 keeps every token");
    Option(app, "--min-p", "X", fields.min_p, ReadFloat, "0 keeps every token");
    Option(app, "--repetition-penalty", "X", fields.repetition_penalty, ReadFloat, "1 is none");
    Option(app, "--presence-penalty", "X", fields.presence_penalty, ReadFloat, "0 is none");
    Option(app, "--frequency-penalty", "X", fields.frequency_penalty, ReadFloat, "0 is none");
    Option(app, "--seed", "N", request_.seed, ReadInteger<uint64_t>, "Makes an answer repeatable");
    app.footer("A sampling flag that is not given takes the model's default.");
  }

  void AddGenerate() {
    CLI::App& app = Command("generate", "Stream one chat answer", [&] {
      return target_ ? GenerateAt(*target_, request_) : GenerateInProcess(model_, request_);
    });
    request_.input.messages = {{.role = "user"}};
    Option(app, "PROMPT", "TEXT", request_.input.messages[0].content, ReadText,
           "What the user says")
        ->required();
    CLI::Option* target = Option(app, "--target", "HOST:PORT", target_, ReadTarget,
                                 "Ask this server instead of loading a model");
    for (CLI::Option* flag : AddEngineFlags(app)) flag->excludes(target);
    Option(app, "--max-tokens", "N", request_.max_tokens, ReadInteger<uint32_t, 1>,
           "Default: until the model stops or the context is full");
    Option(
        app, "--stop", "TEXT",
        [&](const std::string& text) { request_.stop.push_back(ReadText(text)); },
        "End before this text. May be repeated")
        ->take_all();
    app.add_flag_function(
        "--thinking,!--no-thinking", [&](int64_t votes) { request_.input.thinking = votes > 0; },
        "Whether a reasoning model thinks first. Default: its template decides");
    AddSamplingFlags(app);
  }

  void AddBench() {
    CLI::App& app = Command("bench", "Measure speed in process", [&] {
      ASSIGN_OR_RETURN(const std::vector<BenchCase> cases, BenchCases());
      return Bench(model_, cases, json_);
    });
    AddEngineFlags(app);
    const auto add_list = [&](const char* name, std::vector<int>& list, const char* help) {
      Option(app, name, "N,...", list, ReadCounts, Cat(help, ". Default: ", list[0]));
    };
    add_list("--prompt-tokens", prompt_tokens_, "In each prompt");
    add_list("--output-tokens", output_tokens_, "In each answer");
    add_list("--concurrency", concurrency_, "Streams at once");
    app.add_flag("--json", json_, "One JSON object a line");
    app.footer("Lists of equal length, or of one, run several cases on one load.");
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
    AddBackendFlags(Command("verify", "Hold a back end against the reference, op by op",
                            [&] { return VerifyBackend(model_); }));
  }

  void AddInspect() {
    CLI::App& app = Command("inspect", "Print the recorded layer, its bindings and the memory plan",
                            [&] { return Inspect(model_, dot_); });
    AddEngineFlags(app);
    app.add_flag("--dot", dot_, "For Graphviz");
  }

  void AddPull() {
    CLI::App& app =
        Command("pull", "Download a model, and print its folder", [&] { return Pull(model_); });
    Option(app, "MODEL", "org/name", model_.engine.model, ReadHubName, "On the hub")->required();
    AddRevision(app);
  }

  void AddHealth() {
    const std::string usual = serve_.listen.ToString();
    CLI::App& app = Command("health", "Exit with 0 if a server is ready",
                            [this, usual] { return Health(target_.value_or(usual)); });
    Option(app, "--target", "HOST:PORT", target_, ReadTarget, "Default: " + usual);
  }

  CLI::App app_{"Serves language models over gRPC.", "reprise"};
  std::function<absl::Status()> command_;
  LogFormat log_format_ = LogFormat::kText;
  ModelFlags model_;
  ServeFlags serve_;
  Request request_;
  std::optional<std::string> target_;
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
