reprise_library(encodings SOURCES encoding.cc)
