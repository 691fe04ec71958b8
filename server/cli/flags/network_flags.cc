#include "server/cli/flags/network_flags.h"

#include <chrono>

#include "server/cli/flags/readers.h"

namespace reprise {
namespace {

std::string ReadTarget(const std::string& text) { return ReadAddress(text).ToString(); }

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
