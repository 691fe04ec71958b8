find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(checkpoint)
add_subdirectory(conformance)
add_subdirectory(models)
add_subdirectory(support)
