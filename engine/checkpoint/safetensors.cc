#include "engine/checkpoint/safetensors.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/absent.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/json_fields.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

static_assert(std::endian::native == std::endian::little, "as safetensors files are");

// A file is the header's length, the header in JSON, and the tensors' bytes.
constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr JsonFields::Range<int64_t> kSize = {0, int64_t{1} << 50};

std::optional<Encoding> EncodingOf(std::string_view type) {
  if (type == "BF16") return Encoding::kBf16;
  if (type == "F16") return Encoding::kF16;
  if (type == "F32") return Encoding::kF32;
  return std::nullopt;
}

std::string DimensionsText(const std::vector<int64_t>& dimensions) {
  return Cat("[", absl::StrJoin(dimensions, ", "), "]");
}

}  // namespace

class Safetensors::File {
 public:
  static absl::StatusOr<std::shared_ptr<const File>> Open(const std::filesystem::path& path) {
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(path, error);
    if (error) return absl::ErrnoToStatus(error.value(), path.string());
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return absl::ErrnoToStatus(errno, path.string());
    return std::make_shared<const File>(path.string(), descriptor, size);
  }

  File(std::string path, int descriptor, int64_t size)
      : path_(std::move(path)), descriptor_(descriptor), size_(size) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  const std::string& path() const { return path_; }

  absl::Status Read(int64_t offset, std::span<std::byte> out) const {
    while (!out.empty()) {
      const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return absl::ErrnoToStatus(errno, path_);
      if (count == 0) return absl::DataLossError(Cat(path_, ": it shrank while it was being read"));
      offset += count;
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> ReadString(int64_t offset, int64_t bytes) const {
    RETURN_IF_ERROR(CheckReaches(offset + bytes));
    std::string text(bytes, '\0');
    RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(text))));
    return text;
  }

  absl::StatusOr<std::string> ReadHeader() const {
    ASSIGN_OR_RETURN(const std::string head, ReadString(0, std::clamp<int64_t>(size_, 9, 64)));
    RETURN_IF_ERROR(RefuseLfsPointer(path_, head));
    uint64_t length = 0;
    std::memcpy(&length, head.data(), kLengthBytes);
    if (length > kMaxHeaderBytes || head[kLengthBytes] != '{') {
      return InvalidArgument(path_, ": not a safetensors file; download it again");
    }
    return ReadString(kLengthBytes, length);
  }

  // Takes each tensor's first byte and the one past its last. They must not overlap.
  absl::Status CheckExtents(std::vector<std::pair<int64_t, int64_t>> extents) const {
    std::ranges::sort(extents);
    int64_t reached = 0;
    for (const auto& [begin, end] : extents) {
      if (begin < reached) return InvalidArgument(path_, ": two tensors overlap at byte ", begin);
      reached = end;
    }
    return CheckReaches(reached);
  }

 private:
  absl::Status CheckReaches(int64_t end) const {
    if (end <= size_) return absl::OkStatus();
    return absl::DataLossError(Cat(path_, ": truncated: expected at least ", end, " bytes, found ",
                                   size_, "; download it again"));
  }

  std::string path_;
  int descriptor_;
  int64_t size_;
};

absl::StatusOr<Safetensors> Safetensors::Open(const std::filesystem::path& folder) {
  const std::filesystem::path single = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (IsAbsent(single) && IsAbsent(index)) {
    return absl::NotFoundError(Cat(folder.string(), ": expected model.safetensors or ",
                                   index.filename().string(), ", found neither"));
  }
  Safetensors result;
  result.origin_ = IsAbsent(single) ? index : single;
  RETURN_IF_ERROR(result.origin_ == index ? result.AddShards(index) : result.AddFile(single));
  return result;
}

absl::Status Safetensors::AddShards(const std::filesystem::path& index) {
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
    if (IsAbsent(path)) {
      return absl::NotFoundError(Cat(path.string(), ": this shard is missing, though ",
                                     index.filename().string(), " names it; download it"));
    }
    RETURN_IF_ERROR(AddFile(path));
  }
  return absl::OkStatus();
}

absl::Status Safetensors::AddFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const File> file, File::Open(path));
  ASSIGN_OR_RETURN(const std::string header, file->ReadHeader());
  const auto json = nlohmann::json::parse(header, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) {
    return InvalidArgument(file->path(), ": its header is not valid JSON; download it again");
  }
  const int64_t data_offset = kLengthBytes + std::ssize(header);
  absl::Status status;
  JsonFields table(json, status);
  std::vector<std::pair<int64_t, int64_t>> extents;
  for (const std::string& name : table.Keys()) {
    if (name == "__metadata__") continue;
    JsonFields entry = table.Object(name);
    Tensor tensor{file, entry.String("dtype"), entry.Integers("shape", kSize)};
    const std::vector<int64_t> offsets = entry.Integers("data_offsets", kSize);
    entry.Expect(offsets.size() == 2 && offsets[0] <= offsets[1], "data_offsets",
                 "a start and an end");
    RETURN_IF_ERROR(WithContext(status, file->path()));
    tensor.offset = data_offset + offsets[0];
    tensor.bytes = offsets[1] - offsets[0];
    extents.emplace_back(tensor.offset, tensor.offset + tensor.bytes);
    if (const auto [known, is_new] = tensors_.try_emplace(name, std::move(tensor)); !is_new) {
      return InvalidArgument(file->path(), ": ", name, " is also in ", known->second.file->path());
    }
  }
  return file->CheckExtents(std::move(extents));
}

absl::StatusOr<WeightSource> Safetensors::Find(const std::string& name, Shape shape) const {
  if (!Has(name)) return absl::NotFoundError(Cat(origin_.string(), ": no tensor named ", name));
  const Tensor& tensor = tensors_.at(name);
  const auto fail = [&](const auto&... pieces) {
    return InvalidArgument(tensor.file->path(), ": ", name, ": expected ", pieces...);
  };
  const std::optional<Encoding> encoding = EncodingOf(tensor.type);
  if (!encoding) return fail("BF16, F16 or F32, found ", Quoted(tensor.type));

  std::vector<int64_t> expected = {shape.rows, shape.width};
  if (shape.rows == 1 && tensor.dimensions.size() == 1) expected = {shape.width};
  if (tensor.dimensions != expected) {
    return fail("the shape ", DimensionsText(expected), " from config.json, found ",
                DimensionsText(tensor.dimensions));
  }
  WeightSource source{shape, *encoding};
  if (tensor.bytes != source.bytes()) return fail(source.bytes(), " bytes, found ", tensor.bytes);
  source.read = [file = tensor.file, offset = tensor.offset, row_bytes = source.row_bytes()](
                    int64_t first_row, int64_t rows, std::byte* out) {
    return file->Read(offset + first_row * row_bytes, {out, static_cast<size_t>(rows * row_bytes)});
  };
  return source;
}

absl::StatusOr<uint64_t> Safetensors::SampleDigest() const {
  constexpr int64_t kSampleBytes = 4096;
  uint64_t digest = Digest("");
  for (const auto& [name, tensor] : tensors_) {
    const int64_t bytes = std::min(tensor.bytes, kSampleBytes);
    ASSIGN_OR_RETURN(const std::string middle,
                     tensor.file->ReadString(tensor.offset + (tensor.bytes - bytes) / 2, bytes));
    digest = Digest(Cat(name, tensor.type, DimensionsText(tensor.dimensions), middle), digest);
  }
  return digest;
}

}  // namespace reprise
