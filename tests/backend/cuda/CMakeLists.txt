add_subdirectory(emulation)

reprise_test(cuda_emulated LABEL cuda-emulated
  SOURCES backend_test.cc emulated_backends.cc emulated_model.cc emulation_test.cc
          kernel_choice_test.cc matmul_kernels_test.cc plan_test.cc planted_faults_test.cc
          quantized_test.cc runtime_test.cc twins_test.cc
  DEPS reprise_conformance reprise_emulated_backend reprise_engine_suite
       reprise_parity_suite)
reprise_use_emulation(cuda_emulated_test)
