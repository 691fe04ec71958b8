reprise_library(models DEPS reprise_checkpoint)
