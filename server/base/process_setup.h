// Corrects what the process inherits from its parent: descriptors, limits and signal handling.
#pragma once

#include <cstddef>

namespace reprise {

// Opens /dev/null in place of each closed standard descriptor. Otherwise the next file or socket
// would take that number, and receive the log. Call this before anything else opens a file.
void OpenStandardDescriptors();

// Raises the soft limit on open descriptors to the hard one.
void RaiseDescriptorLimit();
// The soft limit on open descriptors.
size_t DescriptorLimit();

// Under `ulimit -v`, limits the number of malloc's arenas. Each thread's arena reserves 64 MiB of
// address space, which could use up the limit. Call this before other threads start.
void FitMallocToAddressSpace();

// Ignores the signals, such as SIGPIPE and SIGUSR1, that end a process by default although they are
// not requests to stop.
void IgnoreStraySignals();

}  // namespace reprise
