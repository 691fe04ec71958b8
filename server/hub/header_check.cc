#include "server/hub/header_check.h"

#include <algorithm>
#include <memory>

#include "engine/base/status.h"
#include "engine/checkpoint/gguf/gguf.h"
#include "engine/checkpoint/gguf/parser.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/loader/loading.h"
#include "engine/models/families.h"
#include "engine/models/recorded_model.h"

namespace reprise {
namespace {

// Whether all the files are already downloaded whole, and none is GGUF or safetensors. Refusing
// such files would save no download, so it is left to loading to say what is wrong.
bool AreWholeAndUnrecognized(const std::vector<FileStart>& files) {
  return std::ranges::all_of(files, [](const FileStart& file) {
    return std::ssize(file.bytes) == file.size && !gguf::LooksLikeGguf(file.bytes) &&
           !LooksLikeSafetensors(file.bytes);
  });
}

absl::Status CheckLoads(const absl::StatusOr<Checkpoint>& checkpoint) {
  RETURN_IF_ERROR(checkpoint.status());
  ASSIGN_OR_RETURN(const std::unique_ptr<TextCodec> codec, LoadCodec(*checkpoint));
  return RecordModel(*checkpoint, codec->vocab_size()).status();
}

}  // namespace

bool EndsInHeader(std::string_view start) {
  return gguf::LooksLikeGguf(start) ? gguf::EndsInHeader(start) : EndsInSafetensorsHeader(start);
}

absl::Status CheckFolderHeaders(const std::filesystem::path& folder,
                                const std::vector<FileStart>& files) {
  if (AreWholeAndUnrecognized(files)) return absl::OkStatus();
  return CheckLoads(OpenFolderFromHeaders(FamilyFormats(), folder, files));
}

absl::Status CheckGgufHeaders(const std::vector<FileStart>& parts) {
  if (AreWholeAndUnrecognized(parts)) return absl::OkStatus();
  return CheckLoads(gguf::OpenFromHeaders(FamilyFormats(), parts));
}

}  // namespace reprise
