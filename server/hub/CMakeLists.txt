reprise_library(hub
  DEPS reprise_engine reprise_server_base absl::cleanup CURL::libcurl OpenSSL::Crypto)
