# The page becomes a string in the program.
file(READ page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html)
file(CONFIGURE OUTPUT page.inc CONTENT [[R"page(@page@)page"]] @ONLY)

reprise_library(http DEPS reprise_dialects CURL::libcurl OpenSSL::SSL)
target_include_directories(reprise_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
