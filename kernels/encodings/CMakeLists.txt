reprise_library(encodings SOURCES encoding.cc quantize.cc)
# Every weight passes through these loops when a model is quantised, so they have to be vectorised.
# Only quantize.cc, which searches for a close fit, may reorder its sums. Decoding must stay exact.
target_compile_options(reprise_encodings PRIVATE -O3)
set_source_files_properties(quantize.cc PROPERTIES COMPILE_OPTIONS
                            "-fassociative-math;-fno-signed-zeros;-fno-trapping-math")
