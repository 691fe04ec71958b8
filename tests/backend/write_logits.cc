// Reprise's side of scripts/compare_kl.py.
//
//   write_logits BACKEND THREADS MODEL KV_CACHE_TYPE [ENCODING] < tokens > logits
//
// The last two arguments are values of --kv-cache-type and --quantize.
// Each line of the input is a sequence of token ids. The output is the FP32 logits of every token.
#include <algorithm>
#include <cstdio>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/backend/registry.h"
#include "engine/base/status.h"
#include "engine/checkpoint/quantized.h"
#include "engine/loader/model.h"
#include "engine/models/families.h"
#include "kernels/arithmetic.h"
#include "spdlog/spdlog.h"

namespace reprise {
namespace {

constexpr int kContext = 4096;

absl::StatusOr<Checkpoint> Open(const std::string& model, const std::string& quantize) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(FamilyFormats(), model));
  if (quantize.empty()) return checkpoint;
  for (const Encoding encoding : {Encoding::kFp8, Encoding::kQ8_0, Encoding::kQ4_K}) {
    if (quantize == EncodingName(encoding)) return Quantized(std::move(checkpoint), encoding);
  }
  return InvalidArgument("expected fp8, q8_0 or q4_k, found \"", quantize, "\"");
}

absl::Status WriteLogits(Backend& backend, Model& model, int vocabulary,
                         const std::vector<int32_t>& tokens) {
  const int length = tokens.size();
  if (length > kContext ||
      std::ranges::any_of(tokens, [&](int32_t id) { return id < 0 || id >= vocabulary; })) {
    return InvalidArgument("expected at most ", kContext, " ids below ", vocabulary, " on a line");
  }
  for (int first = 0; first < length; first += model.limits().outputs) {
    const int rows = std::min(model.limits().outputs, length - first);
    StepBatch batch{.tokens = {tokens.begin() + first, tokens.begin() + first + rows},
                    .spans = {{.rows = rows, .first_position = first}},
                    .pages = std::vector<int32_t>(CeilDiv(first + rows, kPageTokens))};
    std::iota(batch.pages.begin(), batch.pages.end(), 0);
    batch.state_uses = {{.source = first > 0 ? 0 : StateUse::kNone}};
    for (int r = 0; r < rows; ++r) batch.outputs.push_back({.row = r, .position = first + r});
    RETURN_IF_ERROR(model.Submit(batch));
    RETURN_IF_ERROR(model.Wait().status());
    std::vector<std::byte> logits(sizeof(float) * rows * vocabulary);
    RETURN_IF_ERROR(backend.Read(model.logits(), logits));
    if (std::fwrite(logits.data(), logits.size(), 1, stdout) != 1) {
      return absl::DataLossError("cannot write the logits");
    }
  }
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& args) {
  BackendOptions options;
  if (args.size() < 4 || args.size() > 5 || (args[3] != "f16" && args[3] != "fp8") ||
      !absl::SimpleAtoi(args[1], &options.threads)) {
    return InvalidArgument(
        "usage: write_logits BACKEND THREADS MODEL f16|fp8 [ENCODING] < tokens > logits");
  }
  if (args[3] == "fp8") options.kv_cache_type = KvCacheType::kFp8;
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Open(args[2], args.size() == 5 ? args[4] : ""));
  const int vocabulary = checkpoint.config.embedding_rows;
  ASSIGN_OR_RETURN(const RecordedModel recorded, RecordModel(checkpoint, vocabulary));
  ASSIGN_OR_RETURN(const auto backend, CreateBackend(args[0], options));
  ASSIGN_OR_RETURN(const auto model, Model::Load(*backend, recorded, {.max_context = kContext}));
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream ids(line);
    RETURN_IF_ERROR(
        WriteLogits(*backend, *model, vocabulary, {std::istream_iterator<int32_t>(ids), {}}));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  spdlog::set_level(spdlog::level::off);  // A slow load would log its progress among the logits.
  const absl::Status status = reprise::Run({argv + 1, argv + argc});
  if (status.ok()) return 0;
  std::cerr << "write_logits: " << status.message() << "\n";
  return 1;
}
