#include "server/access/credentials.h"

#include <filesystem>
#include <functional>
#include <string_view>

#include "engine/base/status.h"
#include "engine/errors.h"
#include "server/access/api_keys.h"
#include "server/access/pem.h"
#include "server/base/flag_file.h"

namespace reprise {
namespace {

// Whether an unreadable `path` could be the secret itself, given by mistake in place of its file.
// An error must not quote such a path, or the secret would reach the log.
bool MayBeASecret(const std::filesystem::path& path) {
  std::error_code error;
  return !path.parent_path().has_relative_path() || !is_directory(path.parent_path(), error);
}

// Returns the file's text if `check` accepts it, and "" for an empty path.
absl::StatusOr<std::string> Load(std::string_view flag, const std::string& path,
                                 const std::function<absl::Status(const std::string&)>& check) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = ReadFlagFile(path);
  if (!text.ok() && MayBeASecret(path)) {
    return InvalidArgument(
        flag, ": the file cannot be read; check that this is its path, not the contents");
  }
  RETURN_IF_ERROR(WithContext(text.status(), flag));
  const absl::Status status = text->starts_with("\xFF\xFE") || text->starts_with("\xFE\xFF")
                                  ? InvalidArgument("it is UTF-16; save it as UTF-8")
                                  : check(*text);
  RETURN_IF_ERROR(WithContext(status, Cat(flag, ": ", path)));
  return text;
}

}  // namespace

absl::StatusOr<Credentials> LoadCredentials(const CredentialFlags& flags) {
  if (flags.tls_cert.empty() != flags.tls_key.empty()) {
    return Error(ErrorReason::kBadRequest, "--tls-cert and --tls-key go together; give both");
  }
  if (!flags.tls_client_ca.empty() && flags.tls_cert.empty()) {
    return Error(ErrorReason::kBadRequest, "--tls-client-ca needs --tls-cert and --tls-key");
  }
  Credentials loaded;
  const auto take_keys = [&](const std::string& text) {
    ASSIGN_OR_RETURN(loaded.api_keys, ParseKeys(text));
    return absl::OkStatus();
  };
  const auto check_key = [&](const std::string& pem) { return CheckPrivateKey(pem, loaded.chain); };
  RETURN_IF_ERROR(Load("--api-key-file", flags.api_key_file, take_keys).status());
  ASSIGN_OR_RETURN(loaded.chain, Load("--tls-cert", flags.tls_cert, CheckChain));
  ASSIGN_OR_RETURN(loaded.private_key, Load("--tls-key", flags.tls_key, check_key));
  ASSIGN_OR_RETURN(loaded.authorities,
                   flags.tls_ca.empty()
                       ? Load("--tls-client-ca", flags.tls_client_ca, CheckCertificates)
                       : Load("--tls-ca", flags.tls_ca, CheckCertificates));
  return loaded;
}

}  // namespace reprise
