reprise_library(reference DEPS reprise_backend)
