reprise_test(checkpoint
  SOURCES checkpoint_test.cc quantized_test.cc random_test.cc weight_hasher_test.cc
  DEPS reprise_models)
