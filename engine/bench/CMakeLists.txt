reprise_library(bench DEPS reprise_engine)
