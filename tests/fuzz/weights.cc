#include "tests/fuzz/weights.h"

#include "engine/base/check.h"
#include "engine/models/recorded_model.h"

namespace reprise::fuzz {

bool ReadsWhole(const Checkpoint& checkpoint) {
  const absl::StatusOr<RecordedModel> model = RecordModel(checkpoint, /*vocabulary=*/1);
  if (!model.ok()) return false;
  for (const auto& [name, weight] : model->weights) {
    const WeightSource& source = weight.source;
    std::vector<std::byte> bytes(source.bytes());
    REPRISE_CHECK(source.read(0, source.shape.rows, bytes.data()).ok());
    std::vector<float> last_row(source.shape.width);
    Decode(source.encoding, &bytes[bytes.size() - source.row_bytes()], last_row);
  }
  return true;
}

}  // namespace reprise::fuzz
