# What `cmake --install` installs. Each GPU back end is a component of its own.

# The binary looks for its modules beside itself, so they share a folder, and bin has a link.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME server)
install(TARGETS reprise DESTINATION lib/reprise)
file(CREATE_LINK ../lib/reprise/reprise ${PROJECT_BINARY_DIR}/CMakeFiles/reprise SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/CMakeFiles/reprise DESTINATION bin)
install(FILES proto/reprise/v1/inference.proto DESTINATION include/reprise/v1)
install(DIRECTORY templates DESTINATION share/reprise)
install(FILES deploy/systemd/reprise.service deploy/systemd/reprise-nvidia.service
        DESTINATION lib/systemd/system)

if(REPRISE_VULKAN)
  install(TARGETS reprise_vulkan DESTINATION lib/reprise COMPONENT vulkan)
endif()
if(REPRISE_CUDA)
  # The toolkit's folder is often not one that the loader searches.
  set_target_properties(reprise_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS reprise_cuda DESTINATION lib/reprise COMPONENT cuda)
endif()

# Only in the package, since dpkg keeps a user's changes to it and `cmake --install` would not.
install(FILES deploy/systemd/reprise.env DESTINATION /etc/default RENAME reprise
        PERMISSIONS OWNER_READ OWNER_WRITE EXCLUDE_FROM_ALL)
