#include "server/cli/flags/network_flags.h"

#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "server/cli/flags/readers.h"

namespace reprise {
namespace {

std::string ReadTarget(const std::string& text) {
  return IsUrl(text) ? text : ReadAddress(text).ToString();
}

// Browsers write an origin in lower case, with no path and no default port.
std::string ReadOrigin(const std::string& text) {
  std::string origin = absl::AsciiStrToLower(text);
  if (origin.ends_with('/')) origin.pop_back();
  if (origin == "*") return origin;
  const size_t scheme_end = origin.find("://");
  if (scheme_end == origin.npos || origin.find_first_of("/*, ", scheme_end + 3) != origin.npos) {
    Refuse("one origin, such as https://app.example or http://localhost:3000, or *", text);
  }
  const bool has_default_port = (origin.starts_with("http:") && origin.ends_with(":80")) ||
                                (origin.starts_with("https:") && origin.ends_with(":443"));
  return has_default_port ? origin.substr(0, origin.rfind(':')) : origin;
}

void AddHttpFlags(Command command, ServeFlags& serve) {
  const auto set_address = [&serve](const std::string& text) {
    serve.http_listen = text == "off" ? std::nullopt : std::optional(ReadAddress(text));
    serve.http_listen_is_default = false;
  };
  command.Add("--http-listen", "HOST:PORT|off", set_address,
              "For the HTTP API. Default: " + serve.http_listen->ToString() + ", if it is free");
  const auto add_origins = [&serve](const std::string& text) {
    for (const auto origin : absl::StrSplit(text, ',')) {
      serve.allowed_origins.push_back(ReadOrigin(Cat(absl::StripAsciiWhitespace(origin))));
    }
  };
  command
      .Add("--allow-origin", "ORIGIN,...", add_origins,
           "A site whose pages may call the HTTP API. May be repeated")
      .AllowRepeats();
}

std::chrono::nanoseconds ReadAtLeastOneSecond(const std::string& text) {
  const std::chrono::nanoseconds time = ReadSeconds(text);
  if (time < std::chrono::seconds(1)) Refuse("1 second or more", text);
  return time;
}

int64_t ReadMebibytes(const std::string& text) { return int64_t{ReadCount(text)} << 20; }

void AddTime(Command command, const char* name, Clock::duration& field, const char* help,
             std::chrono::nanoseconds (*read)(const std::string&) = ReadSeconds) {
  command.Add(name, "SECONDS", field, read,
              Cat(help, ". Default: ", field / std::chrono::seconds(1)));
}

Flag AddFile(Command command, const char* name, std::string& field, const char* help) {
  return command.Add(name, "FILE", field, ReadPath, help);
}

}  // namespace

void AddServeFlags(Command command, ServeFlags& serve, EngineOptions& engine) {
  command.Add("--served-model-name", "NAME", serve.served_model_name, ReadText,
              "The name that clients see. Default: the hub name, or the path's last part");
  command.Add("--listen", "HOST:PORT", serve.listen, ReadAddress,
              "For gRPC. Default: " + serve.listen.ToString());
  AddHttpFlags(command, serve);
  command.Add("--metrics-listen", "HOST:PORT", serve.metrics_listen, ReadAddress,
              "For /metrics. Default: " + serve.metrics_listen.ToString());

  command.AddSwitch("--no-prefix-cache", serve.no_prefix_cache, "Compute every prompt in full");
  command.AddSwitch("--share-prefix-cache", serve.share_prefix_cache,
                    "Let clients with different keys or certificates share cached prefixes");
  command.Add("--max-queue", "N", engine.max_queue, ReadInteger<int, 0, 1 << 30>,
              Cat("Requests that may wait to start. Default: ", engine.max_queue));
  AddTime(command, "--max-queue-time", engine.max_queue_time, "How long one may wait");
  command.Add("--request-memory", "MIB", engine.max_request_bytes, ReadMebibytes,
              Cat("For the prompts and grammars of accepted requests. Default: ",
                  engine.max_request_bytes >> 20));
  AddTime(command, "--slow-reader-timeout", serve.readers.timeout,
          "How long a message may wait for its client", ReadAtLeastOneSecond);
  AddTime(command, "--drain-delay", serve.drain_delay, "After SIGTERM, still accept for this long");
  AddTime(command, "--drain-timeout", serve.drain_timeout, "Then give streams this long to finish");

  CredentialFlags& files = serve.credentials;
  AddFile(command, "--api-key-file", files.api_key_file, "Require one of these keys, one a line");
  AddFile(command, "--tls-cert", files.tls_cert, "Serve TLS with this PEM certificate chain");
  AddFile(command, "--tls-key", files.tls_key, "The certificate's private key");
  AddFile(command, "--tls-client-ca", files.tls_client_ca,
          "Require client certificates from these authorities");
}

Flag AddTargetFlags(Command command, Target& target, const std::string& help) {
  const Flag address = command.Add("--target", "HOST:PORT", target.address, ReadTarget, help);
  CredentialFlags& files = target.credentials;
  for (const Flag flag : {
           AddFile(command, "--api-key-file", files.api_key_file, "Send the first key in it"),
           command.AddSwitch("--tls", target.tls, "Use TLS. Each flag below implies it"),
           AddFile(command, "--tls-ca", files.tls_ca,
                   "Trust these authorities. Default: the system's"),
           command.Add("--tls-server-name", "NAME", target.tls_server_name, ReadText,
                       "The name in the server's certificate. Default: the target's host"),
           AddFile(command, "--tls-cert", files.tls_cert, "A client certificate, for mutual TLS"),
           AddFile(command, "--tls-key", files.tls_key, "The certificate's private key"),
       }) {
    if (target.address.empty()) flag.Need(address);
  }
  return address;
}

}  // namespace reprise
