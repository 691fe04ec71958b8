reprise_library(cli FOLDERS bench client commands
                DEPS reprise_bench reprise_grpc reprise_http reprise_hub)

file(GLOB flags CONFIGURE_DEPENDS flags/*.cc)
add_executable(reprise main.cc ${flags})
# CLI11 is slow to compile with full optimisation. -O0 would slow the whole program, because the
# linker would pick these files' unoptimised copies of std::string's inline functions.
target_compile_options(reprise PRIVATE -O1)
target_link_libraries(reprise PRIVATE reprise_cli CLI11::CLI11)
target_link_options(reprise PRIVATE LINKER:--as-needed)
