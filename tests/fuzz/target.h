// A fuzz target: one parser of untrusted input, with its seeds and its properties. libFuzzer and
// the seeded property test run the same targets.
#pragma once

#include <filesystem>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::fuzz {

struct Target {
  std::string_view name;
  // Inputs that the parser accepts, from which others are derived.
  std::vector<std::string> (*seeds)();
  // Whether the parser accepted `input`. Aborts if a property does not hold.
  bool (*run)(std::string_view input);
  // Makes a random change that keeps the syntax of `input` valid, so that the parser often accepts
  // the result. It may copy parts of `donor`, which is another seed. libFuzzer does not use it.
  void (*edit)(std::string& input, const std::string& donor, std::mt19937& random);
};

extern const Target kCheckpoint, kGguf, kHttp, kRequest, kSchema, kTemplate, kTokenizer;
inline const std::vector<const Target*> kTargets = {&kCheckpoint, &kGguf,     &kHttp,     &kRequest,
                                                    &kSchema,     &kTemplate, &kTokenizer};

// Separates the parts of an input that stands for several files or values.
inline constexpr char kSeparator[] = "\n@@\n";
// Splits at kSeparator into exactly `count` parts. The last takes the rest, and missing parts are
// empty.
std::vector<std::string> SplitInput(std::string_view input, int count);

// A temporary folder for this process, removed when it exits.
const std::filesystem::path& ScratchFolder();
// Writes the file, or removes it if `contents` is empty.
void WriteOrRemove(const std::filesystem::path& path, std::string_view contents);

}  // namespace reprise::fuzz
