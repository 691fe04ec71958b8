# The Debian packages, one for each component: reprise, reprise-vulkan and reprise-cuda.

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Reprise project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Serves language models over gRPC and HTTP")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON) # Libraries are read from the binaries.
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_SERVER_PACKAGE_NAME reprise)
set(CPACK_DEBIAN_SERVER_DESCRIPTION "The daemon with its CPU back end, its API and a systemd unit.")
set(CPACK_DEBIAN_SERVER_PACKAGE_DEPENDS "ca-certificates, passwd") # For the hub, and for postinst.
set(CPACK_DEBIAN_SERVER_PACKAGE_SUGGESTS "reprise-vulkan, reprise-cuda")
set(CPACK_DEBIAN_SERVER_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_SERVER_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)

set(CPACK_DEBIAN_VULKAN_DESCRIPTION "The Vulkan back end, for AMD, Intel and NVIDIA cards.")
set(CPACK_DEBIAN_VULKAN_PACKAGE_DEPENDS "reprise (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_VULKAN_PACKAGE_RECOMMENDS "mesa-vulkan-drivers | vulkan-icd")

# cuBLASLt is not required, because it may as well come from a toolkit that dpkg does not know.
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The CUDA back end. It needs NVIDIA's driver and cuBLASLt.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "reprise (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_PACKAGE_RECOMMENDS
    libcublas-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR})

include(CPack)
