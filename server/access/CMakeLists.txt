reprise_library(access DEPS reprise_api_types reprise_server_base OpenSSL::SSL)
