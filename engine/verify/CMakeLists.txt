reprise_library(verify DEPS reprise_models reprise_reference)
# Vectorises their loops.
set_source_files_properties(coarse_rounding.cc delta_net_errors.cc error_model.cc
  PROPERTIES COMPILE_OPTIONS -O3)
