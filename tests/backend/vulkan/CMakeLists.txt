# The suites that every back end must pass, and Vulkan's own tests, on lavapipe.
reprise_test(vulkan
  SOURCES apu_memory_test.cc attention_test.cc backend_test.cc delta_net_test.cc driver_shim.cc
          kernels_test.cc pipeline_cache_test.cc submissions_test.cc tuning_test.cc
  DEPS reprise_conformance reprise_engine_suite reprise_parity_suite
       reprise_real_model_suite reprise_vulkan_backend)

# The linker redirects each function that driver_shim.cc defines with WRAP to that wrapper.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS driver_shim.cc)
file(STRINGS driver_shim.cc wrapped REGEX "^WRAP\\(")
list(TRANSFORM wrapped REPLACE "^WRAP\\([A-Za-z_]+, ([A-Za-z0-9]+).*" "LINKER:--wrap=\\1")
target_link_options(vulkan_test PRIVATE ${wrapped})

# lavapipe's subgroups are as wide as the vectors that it compiles for: 8 by default, and here 4.
add_test(NAME Vulkan.WithSubgroupsOfFour
         COMMAND vulkan_test --gtest_filter=Invariance*.Of*Layer*/*fused:DeltaNetTest.Any*fused:SamplingAgainstReference.Mixed*fused)
set_tests_properties(Vulkan.WithSubgroupsOfFour PROPERTIES
  LABELS vulkan ENVIRONMENT LP_NATIVE_VECTOR_WIDTH=128)

reprise_test(vulkan_cards LABEL vulkan SOURCES cards_test.cc DEPS reprise_vulkan_backend)
target_link_options(vulkan_cards_test PRIVATE
  LINKER:--wrap=vkCreateDevice LINKER:--wrap=vkCreateComputePipelines)

reprise_test(vulkan_commands LABEL vulkan SOURCES commands_test.cc DEPS reprise_server_harness)
add_dependencies(vulkan_commands_test reprise_vulkan)
