# The suites that every back end must pass, and Vulkan's own tests, on lavapipe.
reprise_test(vulkan
  SOURCES apu_memory_test.cc attention_test.cc backend_test.cc delta_net_test.cc driver_shim.cc
          emulation/emulated_matrices.cc
          kernels_test.cc pipeline_cache_test.cc submissions_test.cc tuning_test.cc
  DEPS reprise_conformance reprise_engine_suite reprise_parity_suite
       reprise_real_model_suite reprise_vulkan_backend)

# The linker redirects each function that driver_shim.cc defines with WRAP to that wrapper.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS driver_shim.cc)
file(STRINGS driver_shim.cc wrapped REGEX "^WRAP\\(")
list(TRANSFORM wrapped REPLACE "^WRAP\\([A-Za-z_]+, ([A-Za-z0-9]+).*" "LINKER:--wrap=\\1")
target_link_options(vulkan_test PRIVATE ${wrapped})

# add_driver_test(NAME MESA PROGRAM FILTER [VARIABLE=VALUE...]): runs some of a program's tests with
# the driver that with-mesa knows as MESA.
function(add_driver_test name mesa program filter)
  add_test(NAME Vulkan.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-mesa ${mesa}
                                       $<TARGET_FILE:${program}> --gtest_filter=${filter})
  set_tests_properties(Vulkan.${name} PROPERTIES LABELS vulkan TIMEOUT 900 SKIP_RETURN_CODE 77
                       FAIL_REGULAR_EXPRESSION "Running 0 tests" ENVIRONMENT "${ARGN}")
endfunction()

# Each path of driver_shim.cc gets some of each suite, on both lavapipes and with both sizes of
# subgroup. Those are as wide as the vectors that lavapipe compiles for. With subgroups of 4 it has
# no cooperative matrices.
string(JOIN : of_each_suite
  Conformance.GateAndUpFuseWithOtherGatings/* ConformanceAlsoEager.HeadNormsAndRope*fused
  Conformance.AttentionAroundPageAndChunkEdges/* SamplingAgainstReference.Mixed*fused
  Invariance.OfExperts/* InvarianceAlsoEager.OfALayer/*fused DeltaNetTest.Any*fused
  */QuantizedParityTest.*compressed_hybrid)
foreach(mesa system 26)
  foreach(path plain packed)
    foreach(lanes 4 8)
      math(EXPR bits "32 * ${lanes}")
      add_driver_test(Mesa_${mesa}.${path}.SubgroupsOf${lanes} ${mesa} vulkan_test ${of_each_suite}
                      REPRISE_TEST_VULKAN_PATH=${path} LP_NATIVE_VECTOR_WIDTH=${bits})
    endforeach()
  endforeach()
endforeach()
add_driver_test(Mesa_system.packed.Kernels system vulkan_test VulkanKernels.AgreeOn*
                REPRISE_TEST_VULKAN_PATH=packed)

# Matrices have an arithmetic of their own, and so get more.
function(add_matrices_test name)
  string(JOIN : filter ${ARGN})
  add_driver_test(Mesa_26.matrices.${name} 26 vulkan_test ${filter}
                  REPRISE_TEST_VULKAN_PATH=matrices LP_NATIVE_VECTOR_WIDTH=256)
endfunction()
add_matrices_test(Attention Conformance*Attention*fused Fp8Cache.*fused WindowPages.* Padding.*fused
                  Vulkan.Attention* Vulkan.SupportsHeadSizes*)
add_matrices_test(Linear Conformance.LinearAt* Conformance.FusedParts* Quantized.LinearOfOneHotRows/*
                  Quantized.LinearOfZeros* ConformanceOfExperts.TheGates* Vulkan.MatricesBeyond*)
add_matrices_test(Kernels VulkanKernels.* Vulkan.ValidationReportsAnyBarrier* Tuning.Experts*)
add_matrices_test(Invariance Invariance.OfLinear/* Invariance.OfExperts/* Invariance.OfAttention*
                  InvarianceAlsoEager.*fused */EngineOnBackend.SlidingAndFullLayers*)
add_matrices_test(Parity */ConfigParityTest.*gemma4_moe */ConfigParityTest.*gpt_oss
                  */ConfigParityTest.*qwen3_5 */QuantizedParityTest.*compressed_hybrid
                  */QuantizedParityTest.*fp8_stacked */ParityTest.LlamaInF16* */ParityTest.*RoundedToBf16*)

# The matrix shaders with the sizes of AMD's, NVIDIA's and two kinds of Intel's cards, as rows, columns
# and the depth of integers. emulated_matrices.cc reads the compiled files.
string(JOIN : with_a_cards_sizes
  Conformance.AttentionInAWindowAround* Fp8Cache.KeepsANan*fused VulkanKernels.AgreeOnGroupsOfSixteen/*
  Conformance.GateAndUpFuseWithOtherGatings/*)
foreach(sizes 16x16x16 16x16x32 8x8x32 8x16x32)
  string(REGEX MATCH "(.*)x(.*)x(.*)" _ ${sizes})
  set(options -I${CMAKE_CURRENT_SOURCE_DIR}/emulation
              -DROWS=${CMAKE_MATCH_1} -DCOLUMNS=${CMAKE_MATCH_2} -DINTEGER_DEPTH=${CMAKE_MATCH_3})
  math(EXPR bits "32 * ${CMAKE_MATCH_2}")
  add_shader(f16_matrices_${sizes} matrix_matmul ${options})
  add_shader(integer_matrices_${sizes} matrix_matmul ${options} -DINTEGERS)
  add_shader(matrix_attention_${sizes} matrix_attention ${options})
  add_driver_test(Mesa_26.emulated.${sizes} 26 vulkan_test ${with_a_cards_sizes}
                  REPRISE_TEST_VULKAN_PATH=matrices REPRISE_TEST_FRAGMENTS=${sizes}
                  LP_NATIVE_VECTOR_WIDTH=${bits})
endforeach()
target_sources(vulkan_test PRIVATE ${compiled})

add_executable(vulkan_cards_test cards_test.cc)
target_compile_options(vulkan_cards_test PRIVATE -O0)
target_link_libraries(vulkan_cards_test PRIVATE
  reprise_vulkan_backend reprise_test_support GTest::gtest_main)
target_link_options(vulkan_cards_test PRIVATE
  LINKER:--wrap=vkCreateDevice LINKER:--wrap=vkCreateComputePipelines)
reprise_label_needs(vulkan vulkan_cards_test)
add_driver_test(WithEachVendorsSizes 26 vulkan_cards_test WithTheSizesOf.*)
add_driver_test(CompiledForAmd amd vulkan_cards_test OnAmd.*)

reprise_test(vulkan_commands LABEL vulkan SOURCES commands_test.cc DEPS reprise_server_harness)
add_dependencies(vulkan_commands_test reprise_vulkan)
