reprise_test(verify
  SOURCES faulty_backend.cc registry_test.cc verify_test.cc
  DEPS reprise_registry reprise_verify)
