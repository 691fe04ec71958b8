#include "server/http/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <vector>

#include "engine/base/status.h"

namespace reprise {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

Bio Reading(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

std::vector<Certificate> CertificatesIn(const std::string& pem) {
  std::vector<Certificate> certificates;
  const Bio input = Reading(pem);
  while (X509* next = PEM_read_bio_X509_AUX(input.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  ERR_clear_error();  // The end of the text counts as one.
  return certificates;
}

// LoadCredentials has checked the PEM texts.
absl::StatusOr<TlsContext> MakeContext(const Credentials& credentials) {
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* const raw = context.get();
  bool ok = raw != nullptr && SSL_CTX_set_min_proto_version(raw, TLS1_2_VERSION) == 1;
  const std::vector<Certificate> chain = CertificatesIn(credentials.chain);
  ok = ok && SSL_CTX_use_certificate(raw, chain.at(0).get()) == 1;
  for (size_t i = 1; i < chain.size(); ++i)
    ok = ok && SSL_CTX_add1_chain_cert(raw, chain[i].get()) == 1;
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(Reading(credentials.private_key).get(), nullptr, nullptr, nullptr),
      EVP_PKEY_free);
  ok = ok && SSL_CTX_use_PrivateKey(raw, key.get()) == 1;
  for (const Certificate& authority : CertificatesIn(credentials.authorities)) {
    ok = ok && X509_STORE_add_cert(SSL_CTX_get_cert_store(raw), authority.get()) == 1 &&
         SSL_CTX_add_client_CA(raw, authority.get()) == 1;
  }
  if (!ok) {
    const char* reason = ERR_reason_error_string(ERR_get_error());
    return absl::InternalError(Cat("OpenSSL cannot use the certificates: ",
                                   reason != nullptr ? reason : "no reason given"));
  }
  if (!credentials.authorities.empty()) {
    SSL_CTX_set_verify(raw, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  // No session is resumed, so every connection's certificate is checked afresh.
  SSL_CTX_set_session_cache_mode(raw, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(raw, 0);
  SSL_CTX_set_options(raw, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  return context;
}

}  // namespace

absl::StatusOr<TlsContext> TlsContexts::Current() {
  const std::shared_ptr<const Authenticator::Loaded> loaded = authenticator_.loaded();
  if (loaded->credentials.chain.empty()) return TlsContext();
  if (loaded != loaded_) {
    ASSIGN_OR_RETURN(context_, MakeContext(loaded->credentials));
    loaded_ = loaded;
  }
  return context_;
}

std::string PeerCertificateOf(const SSL* connection) {
  const X509* certificate = SSL_get0_peer_certificate(connection);
  if (certificate == nullptr) return "";
  const Bio output(BIO_new(BIO_s_mem()), BIO_free);
  PEM_write_bio_X509(output.get(), certificate);
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(output.get(), &text);
  return {text, size};
}

}  // namespace reprise
