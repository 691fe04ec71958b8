reprise_library(verify DEPS reprise_models reprise_reference)
set_source_files_properties(error_model.cc PROPERTIES COMPILE_OPTIONS -O3) # Vectorises its loops.
