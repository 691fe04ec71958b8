# BackendsUnderTest() for the host: reference, and each path of cpu that this machine can run.
reprise_library(host_backends SOURCES host_backends.cc DEPS reprise_cpu_backend reprise_reference)
reprise_library(random_blocks SOURCES random_blocks.cc DEPS reprise_verify)
