#include "tests/fuzz/properties.h"

#include "engine/base/check.h"
#include "engine/base/utf8.h"
#include "engine/models/recorded_model.h"

namespace reprise::fuzz {

bool CheckWeightsAreReadable(const Checkpoint& checkpoint) {
  const absl::StatusOr<RecordedModel> model = RecordModel(checkpoint, /*vocabulary=*/1);
  if (!model.ok()) return false;
  for (const auto& [name, weight] : model->weights) {
    const WeightSource& source = weight.source;
    std::vector<std::byte> bytes(source.bytes());
    const absl::Status status = source.read(0, source.shape.rows, bytes.data());
    // Only a quantised weight's values are checked, and may be refused.
    if (IsQuantized(source.encoding) && absl::IsInvalidArgument(status)) return false;
    REPRISE_CHECK(status.ok());
    std::vector<float> last_row(source.shape.width);
    Decode(source.encoding, &bytes[bytes.size() - source.row_bytes()], last_row);
  }
  return true;
}

std::optional<std::string> RoundTrip(const TextCodec& codec, const std::string& text) {
  const absl::StatusOr<Prompt> prompt = codec.EncodePrompt(text);
  if (!prompt.ok()) return std::nullopt;
  OutputDecoder decoder = codec.NewDecoder({.thinking = ThinkingBlock::kMayOpen}, {});
  DecodedText decoded;
  std::string bytes;
  for (const int32_t token : prompt->tokens) {
    REPRISE_CHECK(token >= 0 && token < codec.vocab_size());
    decoder.Add(token, decoded);
    bytes += codec.TokenBytes(token);
  }
  decoder.Finish(decoded);
  REPRISE_CHECK(IsUtf8(decoded.text) && IsUtf8(decoded.reasoning));
  return bytes;
}

}  // namespace reprise::fuzz
