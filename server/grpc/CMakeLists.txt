reprise_library(grpc DEPS reprise_proto reprise_server_core ZLIB::ZLIB)
