// How the emulated device tells the stand-in for CUPTI of its kernels. They are separate libraries,
// as a driver and CUPTI are.
#pragma once

#include <cstdint>

// `name` is mangled, and must last as long as the process.
extern "C" [[gnu::visibility("default")]] void EmulatedCuptiAddKernel(const char* name, int blocks,
                                                                      uint64_t start_ns,
                                                                      uint64_t end_ns);
