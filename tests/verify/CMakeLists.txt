reprise_test(verify
  SOURCES delta_net_test.cc faulty_backend.cc fp8_cache_test.cc quantized_test.cc registry_test.cc
          verify_test.cc
  DEPS reprise_random_blocks reprise_registry reprise_verify)
