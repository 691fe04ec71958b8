find_package(Boost REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

add_compile_definitions(REPRISE_VERSION="${PROJECT_VERSION}")

reprise_library(log
  SOURCES background_writer.cc log.cc
  DEPS reprise_base absl::time spdlog::spdlog Threads::Threads)

reprise_library(hub
  SOURCES environment.cc hub/backoff.cc hub/cache.cc hub/client.cc hub/download.cc
          hub/gguf_files.cc hub/header_check.cc hub/http.cc hub/hub.cc hub/options.cc
  DEPS reprise_engine reprise_log absl::cleanup CURL::libcurl OpenSSL::Crypto)

reprise_library(server
  SOURCES address.cc allowed_cpus.cc engine_watch.cc flag_file.cc intake.cc metrics.cc
          metrics_server.cc model_source.cc process_setup.cc
          access/api_keys.cc access/credentials.cc access/gatekeeper.cc access/pem.cc
          bench/load.cc bench/tally.cc commands/bench_target.cc rpc/connection.cc
          commands/bench.cc commands/examine.cc commands/generate.cc commands/grpcurl_line.cc
          commands/health.cc commands/pull.cc commands/serve.cc commands/signals.cc
          flags/variables.cc net/connection_table.cc net/listener.cc
          rpc/call.cc rpc/client.cc rpc/health_service.cc rpc/inference_service.cc
          rpc/messages.cc rpc/outbox.cc rpc/reflection_service.cc rpc/server.cc rpc/stream.cc
          rpc/tls.cc rpc/wire.cc rpc/wire_check.cc rpc/worker_pool.cc
  DEPS reprise_bench reprise_hub reprise_proto reprise_verify Boost::headers OpenSSL::SSL
       prometheus-cpp::core ZLIB::ZLIB)

add_executable(reprise
  main.cc flags/bench_flags.cc flags/engine_flags.cc flags/network_flags.cc
  flags/parser.cc flags/readers.cc)
# CLI11 is slow to optimise fully. -O0 would not do: the linker takes these files' copies of
# std::string's functions for the whole program.
target_compile_options(reprise PRIVATE -O1)
target_link_libraries(reprise PRIVATE reprise_server CLI11::CLI11)
target_link_options(reprise PRIVATE LINKER:--as-needed)
