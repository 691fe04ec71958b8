#include "server/access/pem.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> MemoryStream(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free_all};
}

// A passphrase callback that always fails. Without one, OpenSSL would prompt at the terminal. Sets
// the bool that `asked` points to, if any.
int RefusePassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* asked) {
  if (asked != nullptr) *static_cast<bool*>(asked) = true;
  return -1;
}

Owned<X509> NextCertificate(BIO& text) {
  return {PEM_read_bio_X509(&text, nullptr, RefusePassphrase, nullptr), X509_free};
}

Owned<X509> FirstCertificate(const std::string& pem) { return NextCertificate(*MemoryStream(pem)); }

// Returns the reason code of OpenSSL's last error, and clears this thread's error queue.
int TakeErrorReason() {
  const int reason = ERR_GET_REASON(ERR_peek_last_error());
  ERR_clear_error();
  return reason;
}

std::string FormatDate(const ASN1_TIME* time) {
  std::tm parts{};
  std::array<char, 32> text{};
  ASN1_TIME_to_tm(time, &parts);
  return {text.data(), std::strftime(text.data(), text.size(), "%F %R UTC", &parts)};
}

std::vector<std::time_t> ExpiryTimes(const std::string& pem) {
  const Owned<BIO> text = MemoryStream(pem);
  std::vector<std::time_t> times;
  while (const Owned<X509> certificate = NextCertificate(*text)) {
    std::tm parts{};
    ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &parts);
    times.push_back(timegm(&parts));
  }
  ERR_clear_error();
  return times;
}

std::string HostOfAddress(const ASN1_OCTET_STRING& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (address.length == 4) return inet_ntop(AF_INET, address.data, text.data(), text.size());
  if (address.length != 16) return "";
  return Cat("[", inet_ntop(AF_INET6, address.data, text.data(), text.size()), "]");
}

}  // namespace

absl::Status CheckCertificates(const std::string& pem) {
  const Owned<BIO> text = MemoryStream(pem);
  int count = 0;
  while (NextCertificate(*text)) ++count;
  if (TakeErrorReason() != PEM_R_NO_START_LINE) {
    return InvalidArgument("certificate ", count + 1, " is damaged or cut short");
  }
  if (count > 0) return absl::OkStatus();
  return InvalidArgument("expected PEM text with -----BEGIN CERTIFICATE-----, and found none");
}

absl::Status CheckChain(const std::string& pem) {
  RETURN_IF_ERROR(CheckCertificates(pem));
  const Owned<X509> first = FirstCertificate(pem);
  if (const ASN1_TIME* end = X509_get0_notAfter(first.get()); X509_cmp_current_time(end) < 0) {
    return InvalidArgument("the certificate expired on ", FormatDate(end), "; renew it");
  }
  const Owned<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (SSL_CTX_use_certificate(context.get(), first.get()) == 1) return absl::OkStatus();
  const char* why = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return InvalidArgument("OpenSSL refuses the certificate: ", why != nullptr ? why : "no reason");
}

absl::Status CheckPrivateKey(const std::string& pem, const std::string& chain) {
  bool encrypted = false;
  const Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(MemoryStream(pem).get(), nullptr, RefusePassphrase, &encrypted),
      EVP_PKEY_free);
  const bool matches = key && X509_check_private_key(FirstCertificate(chain).get(), key.get()) == 1;
  ERR_clear_error();
  if (matches) return absl::OkStatus();
  if (encrypted) return InvalidArgument("the key has a passphrase; remove it with `openssl pkey`");
  if (!key) return InvalidArgument("expected PEM text with a whole private key, and found none");
  return InvalidArgument("this is not the key of the first certificate in --tls-cert");
}

std::time_t HandshakeExpiry(const std::string& chain, const std::string& authorities) {
  const std::time_t own = std::ranges::min(ExpiryTimes(chain));
  return authorities.empty() ? own : std::min(own, std::ranges::max(ExpiryTimes(authorities)));
}

std::vector<std::string> CertifiedHosts(const std::string& chain) {
  const Owned<GENERAL_NAMES> names(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(FirstCertificate(chain).get(), NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free);
  std::vector<std::string> hosts;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(names.get(), i);
    if (name.type == GEN_IPADD) hosts.push_back(HostOfAddress(*name.d.iPAddress));
    if (name.type == GEN_DNS) {
      hosts.emplace_back(name.d.dNSName->data, name.d.dNSName->data + name.d.dNSName->length);
    }
  }
  std::erase(hosts, "");
  return hosts;
}

}  // namespace reprise
