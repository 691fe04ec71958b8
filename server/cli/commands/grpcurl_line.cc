#include "server/cli/commands/grpcurl_line.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "server/access/pem.h"

namespace reprise {
namespace {

// A request that this model accepts: a chat if the model has a template and enough context, or else
// a raw prompt.
std::string ExampleRequest(const Engine& engine) {
  const std::string question = "What is the capital of France?";
  const auto chat = engine.Tokenize({.messages = {{"user", question}}, .thinking = false});
  if (!chat.ok() || std::ssize(*chat) >= engine.info().context_length) {
    return R"({"prompt": "Paris is", "max_tokens": 32})";
  }
  return Cat(R"({"messages": [{"role": "user", "content": ")", question,
             R"("}], "thinking": false, "temperature": 0, "max_tokens": 64})");
}

std::string ShellQuote(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("/.:_-").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  return Cat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

// grpcurl's TLS flags. It can trust the server's own certificate, whoever signed that, but only for
// a host that the certificate names.
std::string TrustFlags(const std::string& host, const std::string& file, const std::string& chain) {
  if (chain.empty()) return "-plaintext";
  const std::vector<std::string> hosts = CertifiedHosts(chain);
  if (hosts.empty()) return "-insecure";
  // A pipe, or a name for one of this process's descriptors, is of no use to another process.
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(file);
  const bool others_can_read =
      is_regular_file(path, error) && path != "/dev/stdin" && path.parent_path() != "/dev/fd";
  std::string flags =
      "-cacert " + (others_can_read ? ShellQuote(path)
                                    : R"("${SERVER_CERT:?set it to the path of the certificate}")");
  if (std::ranges::count(hosts, host) > 0) return flags;
  return Cat(flags, " -authority ", ShellQuote(absl::StrReplaceAll(hosts[0], {{"*", "any"}})));
}

}  // namespace

std::string GrpcurlLine(const Engine& engine, Address address, const CredentialFlags& files,
                        const Credentials& credentials) {
  if (address.host == "0.0.0.0" || address.host == "[::]") address.host = "127.0.0.1";
  std::string line = "grpcurl " + TrustFlags(address.host, files.tls_cert, credentials.chain);
  if (!credentials.authorities.empty()) {
    line += R"( -cert "${CLIENT_CERT:?set it to the path of a client certificate}")"
            R"( -key "${CLIENT_KEY:?set it to the path of its private key}")";
  }
  if (!credentials.api_keys.empty()) {
    line += R"( -H "authorization: Bearer ${API_KEY:?set it to a key from the key file}")";
  }
  const bool embeds = engine.info().embedding_dimensions > 0;
  return Cat(line, " -d ",
             ShellQuote(embeds ? R"({"inputs": ["Paris is in France."]})" : ExampleRequest(engine)),
             " ", ShellQuote(address.ToString()), " reprise.v1.InferenceService/",
             embeds ? "Embed" : "Generate");
}

}  // namespace reprise
