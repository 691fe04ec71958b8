reprise_library(encodings SOURCES encoding.cc quantize.cc)
# Every weight passes through these loops when a model is quantised, so they have to be vectorised.
target_compile_options(reprise_encodings PRIVATE -O3 -fopenmp-simd -fno-trapping-math -fno-math-errno)
