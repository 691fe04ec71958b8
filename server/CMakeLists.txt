find_package(Boost REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

add_compile_definitions(REPRISE_VERSION="${PROJECT_VERSION}")
add_compile_options(${REPRISE_SANITIZER_FLAGS})

foreach(folder access base cli core dialects grpc http hub)
  add_subdirectory(${folder})
endforeach()
