#include "engine/loader/fingerprint.h"

#include <cstdint>

#include "absl/strings/str_format.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/build_id.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/identity.h"
#include "engine/tokenizer/tokenizer_file_names.h"

namespace reprise {

std::string Fingerprint(const Checkpoint& checkpoint, uint64_t weights_digest, int context,
                        const BackendInfo& backend) {
  if (backend.numerics.empty()) return "";
  uint64_t digest =
      Digest(Cat(kBuildId, " ", checkpoint.identity, " ", context, " ", backend.numerics, " ",
                 KvCacheTypeName(backend.rounding.kv_cache_type)),
             weights_digest);
  const auto add_file = [&](const char* name) {
    const absl::StatusOr<std::string> contents = ReadFile(*checkpoint.folder / name);
    if (contents.ok()) digest = Digest(*contents, Digest(name, digest));
  };
  if (checkpoint.folder) {
    add_file(kTokenizerFile);
    for (const char* name : kOptionalTokenizerFiles) add_file(name);
    for (const char* name : kEmbeddingFiles) add_file(name);
  }
  if (checkpoint.chat_template) digest = Digest(*checkpoint.chat_template, digest);
  return absl::StrFormat("%016x", digest);
}

std::string FingerprintWithAdapter(const std::string& base, uint64_t adapter_digest) {
  return base.empty() ? "" : absl::StrFormat("%016x", Digest(base, adapter_digest));
}

}  // namespace reprise
