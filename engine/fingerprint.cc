#include "engine/fingerprint.h"

#include <cstdint>

#include "absl/strings/str_format.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/build_id.h"
#include "engine/checkpoint/identity.h"

namespace reprise {

std::string Fingerprint(const Checkpoint& checkpoint, int context, std::string_view numerics) {
  if (numerics.empty()) return "";
  uint64_t digest = Digest(Cat(kBuildId, " ", checkpoint.identity, " ", context, " ", numerics));
  if (checkpoint.folder) {
    for (const char* name : {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}) {
      digest = Digest(ReadFile(*checkpoint.folder / name).value_or("missing"), digest);
    }
  }
  return absl::StrFormat("%016x", digest);
}

}  // namespace reprise
