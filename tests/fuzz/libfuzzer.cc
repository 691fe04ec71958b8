// libFuzzer's entry points. `fuzzer --target=NAME CORPUS` adds the target's seeds to the folder
// CORPUS, and fuzzes from that corpus. libFuzzer ignores flags that start with two dashes. Without
// arguments, `fuzzer` lists the targets.
#include <cstdint>
#include <iostream>

#include "engine/base/status.h"
#include "tests/fuzz/target.h"

namespace {
const reprise::fuzz::Target* chosen = nullptr;
}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using reprise::Cat;
  for (const reprise::fuzz::Target* target : reprise::fuzz::kTargets) {
    if (*argc > 2 && (*argv)[1] == Cat("--target=", target->name)) chosen = target;
  }
  if (chosen == nullptr) {
    for (const auto* target : reprise::fuzz::kTargets) std::cout << target->name << "\n";
    std::exit(*argc > 1 ? 2 : 0);
  }
  if (const std::filesystem::path corpus = (*argv)[2]; is_directory(corpus)) {
    for (int i = 0; const std::string& seed : chosen->seeds()) {
      reprise::fuzz::WriteOrRemove(corpus / Cat("seed-", i++), seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
