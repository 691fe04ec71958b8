#include "engine/checkpoint/safetensors.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <utility>

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/json_fields.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

// A file consists of the header's length, the header in JSON, and the tensors' bytes.
constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr JsonFields::Range<int64_t> kSize = {0, int64_t{1} << 50};

std::optional<Encoding> EncodingOf(std::string_view type) {
  if (type == "BF16") return Encoding::kBf16;
  if (type == "F16") return Encoding::kF16;
  if (type == "F32") return Encoding::kF32;
  return std::nullopt;
}

uint64_t HeaderLength(std::string_view start) {
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  return length;
}

absl::StatusOr<std::string> ReadHeader(const StoredFile& file) {
  ASSIGN_OR_RETURN(const std::string head,
                   file.ReadString(0, std::clamp<int64_t>(file.size(), 9, 64)));
  RETURN_IF_ERROR(RefuseLfsPointer(file.path(), head));
  if (!LooksLikeSafetensors(head)) {
    return InvalidArgument(file.path(), ": not a safetensors file; download it again");
  }
  return file.ReadString(kLengthBytes, HeaderLength(head));
}

absl::StatusOr<TensorTable> ParseHeader(const std::string& header, int64_t file_size) {
  const auto json = nlohmann::json::parse(header, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return InvalidArgument("its header is not valid JSON; download it again");
  absl::Status status;
  JsonFields fields(json, status);
  TensorTable table;
  for (const std::string& name : fields.Keys()) {
    if (name == "__metadata__") continue;
    JsonFields entry = fields.Object(name);
    StoredTensor& tensor = table[name];
    tensor.type = entry.String("dtype");
    tensor.encoding = EncodingOf(tensor.type);
    tensor.dimensions = entry.Integers("shape", kSize);
    const std::vector<int64_t> offsets = entry.Integers("data_offsets", kSize);
    entry.Expect(offsets.size() == 2 && offsets[0] <= offsets[1], "data_offsets",
                 "a start and an end");
    RETURN_IF_ERROR(status);
    tensor.offset = kLengthBytes + std::ssize(header) + offsets[0];
    tensor.bytes = offsets[1] - offsets[0];
  }
  RETURN_IF_ERROR(CheckExtents(table, file_size));
  return table;
}

absl::Status AddFile(const std::shared_ptr<const StoredFile>& file, StoredTensors& tensors) {
  ASSIGN_OR_RETURN(const std::string header, ReadHeader(*file));
  absl::StatusOr<TensorTable> table = ParseHeader(header, file->size());
  RETURN_IF_ERROR(WithContext(table.status(), file->path()));
  return tensors.Add(file, *std::move(table));
}

absl::Status AddFile(const std::filesystem::path& path, StoredTensors& tensors) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const StoredFile> file, StoredFile::Open(path));
  return AddFile(file, tensors);
}

StoredTensors EmptyTable(const std::string& origin, const std::string& settings = kConfigFile) {
  return StoredTensors({.origin = origin, .settings = settings, .types = "BF16, F16 or F32"});
}

absl::Status AddShards(const std::filesystem::path& index, StoredTensors& tensors) {
  ASSIGN_OR_RETURN(const nlohmann::json json, ReadJsonObject(index));
  absl::Status status;
  JsonFields fields(json, status);
  fields.Expect(fields.Has("weight_map"), "weight_map", "the shard of each tensor");
  JsonFields weight_map = fields.Object("weight_map");
  std::set<std::string> shards;
  for (const std::string& name : weight_map.Keys()) {
    const std::string shard = weight_map.String(name);
    weight_map.Expect(!shard.empty() && shard.find('/') == std::string::npos, name,
                      "the name of a file in the same folder");
    shards.insert(shard);
  }
  RETURN_IF_ERROR(WithContext(status, index.string()));
  for (const std::string& shard : shards) {
    const std::filesystem::path path = index.parent_path() / shard;
    if (NothingExistsAt(path)) {
      return absl::NotFoundError(Cat(path.string(), ": this shard is missing, though ",
                                     index.filename().string(), " names it; download it"));
    }
    RETURN_IF_ERROR(AddFile(path, tensors));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StoredTensors> OpenSafetensors(const std::filesystem::path& folder) {
  const std::filesystem::path single = folder / kWeightsFile;
  const std::filesystem::path index = folder / kShardIndexFile;
  const bool is_sharded = NothingExistsAt(single);
  if (is_sharded && NothingExistsAt(index)) {
    return absl::NotFoundError(Cat(folder.string(), ": expected model.safetensors or ",
                                   index.filename().string(), ", found neither"));
  }
  StoredTensors tensors = EmptyTable(is_sharded ? index : single);
  RETURN_IF_ERROR(is_sharded ? AddShards(index, tensors) : AddFile(single, tensors));
  return tensors;
}

absl::StatusOr<StoredTensors> OpenSafetensorsFile(const std::filesystem::path& path,
                                                  const std::string& settings) {
  StoredTensors tensors = EmptyTable(path, settings);
  RETURN_IF_ERROR(AddFile(path, tensors));
  return tensors;
}

bool LooksLikeSafetensors(std::string_view start) {
  return std::ssize(start) > kLengthBytes && start[kLengthBytes] == '{' &&
         HeaderLength(start) <= kMaxHeaderBytes;
}

bool EndsInSafetensorsHeader(std::string_view start) {
  return LooksLikeSafetensors(start) && start.size() < kLengthBytes + HeaderLength(start);
}

absl::StatusOr<StoredTensors> OpenSafetensorsHeaders(const std::vector<FileStart>& files) {
  StoredTensors tensors = EmptyTable(files.size() == 1 ? files.front().path : kShardIndexFile);
  for (const auto& [path, bytes, size] : files) {
    RETURN_IF_ERROR(AddFile(std::make_shared<const StoredFile>(path, bytes, size), tensors));
  }
  return tensors;
}

}  // namespace reprise
