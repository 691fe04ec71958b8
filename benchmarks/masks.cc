// What constrained decoding costs the host with a real vocabulary: indexing the vocabulary,
// compiling each of the tests' example schemas, and making the masks along their valid documents.
//
//   masks_benchmark TOKENIZER
//
// TOKENIZER is a model's folder, or a GGUF file. Neither needs to contain weights.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <string>
#include <vector>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/chat/text_codec.h"
#include "engine/checkpoint/gguf/settings.h"
#include "engine/models/families.h"
#include "kernels/sampling.h"
#include "tests/constraint/example_schemas.h"

namespace reprise {
namespace {

// The thread's CPU time, which other processes do not add to.
double Microseconds() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return 1e6 * time.tv_sec + 1e-3 * time.tv_nsec;
}

class Times {
 public:
  template <typename Work>
  void Add(const std::string& name, const Work& work) {
    const double start = Microseconds();
    work();
    const double time = Microseconds() - start;
    times_.emplace_back(time, name);
    total_ += time;
  }

  void Print(const char* what) {
    std::ranges::sort(times_);
    const auto at = [&](double share) { return times_[share * (times_.size() - 1)].first; };
    std::printf("%-28s %6zu %9.1f %9.1f %9.1f %9.1f %9.1f  %s\n", what, times_.size(),
                total_ / times_.size(), at(0.5), at(0.9), at(0.99), at(1),
                times_.back().second.c_str());
  }

 private:
  std::vector<std::pair<double, std::string>> times_;
  double total_ = 0;
};

absl::StatusOr<std::unique_ptr<TextCodec>> LoadCodec(const std::filesystem::path& path) {
  if (is_directory(path)) return TextCodec::Load(path);
  ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  ASSIGN_OR_RETURN(const gguf::Contents contents, gguf::Parse(file));
  ASSIGN_OR_RETURN(const gguf::Settings settings,
                   gguf::ReadSettings(FamilyFormats(), contents.metadata));
  return TextCodec::FromGguf(settings.vocabulary);
}

// Times the mask and the Accept for each token of the example's first valid document, indented.
absl::Status TimeDocument(const TextCodec& codec, Matcher matcher, const ExampleSchema& example,
                          Times& masks, Times& accepts) {
  std::vector<uint32_t> mask(MaskWords(codec.vocab_size()));
  ASSIGN_OR_RETURN(const Prompt document, codec.EncodePrompt(example.valid[1]));
  for (const int32_t token : document.tokens) {
    if (codec.vocabulary().is_special(token)) continue;  // The BOS.
    bool accepted = false;
    absl::Status filled;
    masks.Add(example.name, [&] { filled = matcher.FillMask(mask); });
    RETURN_IF_ERROR(filled);
    accepts.Add(example.name, [&] { accepted = matcher.Accept(token); });
    if (!accepted || !MaskAllows(mask.data(), token)) {
      return absl::InternalError(Cat(example.name, ": token ", token, " is refused"));
    }
  }
  return absl::OkStatus();
}

absl::Status Run(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::unique_ptr<TextCodec> codec, LoadCodec(path));
  GrammarCache cache(codec->vocabulary(), {});
  Times index, compiles, hits, first_masks, later_masks, accepts;
  absl::StatusOr<Matcher> matcher;
  index.Add("", [&] { matcher = StartDocument(cache, "true"); });
  // Grammars share no cached masks, so the first pass over each example starts cold.
  for (const bool is_first : {true, false}) {
    for (const ExampleSchema& example : ExampleSchemas()) {
      (is_first ? compiles : hits).Add(example.name, [&] {
        matcher = StartDocument(cache, example.schema);
      });
      RETURN_IF_ERROR(matcher.status());
      RETURN_IF_ERROR(
          TimeDocument(*codec, *matcher, example, is_first ? first_masks : later_masks, accepts));
    }
  }
  std::printf("%d tokens; CPU times in microseconds\n%-28s %6s %9s %9s %9s %9s %9s  %s\n",
              codec->vocab_size(), "", "count", "mean", "median", "p90", "p99", "max", "slowest");
  index.Print("index the vocabulary");
  compiles.Print("compile a schema");
  hits.Print("find it in the cache");
  first_masks.Print("mask, schema's first answer");
  later_masks.Print("mask, same answer again");
  accepts.Print("accept a token");
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? reprise::Run(argv[1]) : absl::InvalidArgumentError("usage: TOKENIZER");
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
