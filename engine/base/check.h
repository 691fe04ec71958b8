// REPRISE_CHECK aborts when one of the project's own invariants is broken. Never use it on input:
// bad input gets a Status.
#pragma once

#define REPRISE_CHECK(condition) \
  ((condition) ? void() : ::reprise::FailCheck(#condition, __FILE__, __LINE__))

namespace reprise {

[[noreturn]] void FailCheck(const char* condition, const char* file, int line);

}  // namespace reprise
