// Puts right what the process inherits from whoever started it.
#pragma once

#include <cstddef>

namespace reprise {

// Opens /dev/null as each standard descriptor that is closed. Otherwise the next file or socket
// takes its number, and gets the log. Call it first.
void OpenStandardDescriptors();

// Raises the soft limit on open descriptors to the hard one.
void RaiseDescriptorLimit();
size_t DescriptorLimit();

// Under `ulimit -v`, keeps malloc from using up the limit on space that it only reserves: 64 MiB
// for each thread. Call it before other threads start.
void FitMallocToAddressSpace();

// Ignores the signals that end a process by default, though nobody sends them to stop one.
void IgnoreStraySignals();

}  // namespace reprise
