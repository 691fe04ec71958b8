reprise_library(cli FOLDERS bench client commands DEPS reprise_bench reprise_grpc reprise_hub)

file(GLOB flags CONFIGURE_DEPENDS flags/*.cc)
add_executable(reprise main.cc ${flags})
# CLI11 is slow to optimise fully. -O0 would not do: the linker takes these files' copies of
# std::string's functions for the whole program.
target_compile_options(reprise PRIVATE -O1)
target_link_libraries(reprise PRIVATE reprise_cli CLI11::CLI11)
target_link_options(reprise PRIVATE LINKER:--as-needed)
