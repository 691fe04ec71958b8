#include "engine/backend/vulkan/apu_memory.h"

#include <algorithm>
#include <fstream>
#include <string_view>

#include "engine/base/status.h"

namespace reprise::vulkan {
namespace {

std::optional<int64_t> FreeBytesOf(const std::filesystem::path& device, std::string_view pool) {
  int64_t total = 0, used = 0;
  std::ifstream total_file(device / Cat("mem_info_", pool, "_total"));
  std::ifstream used_file(device / Cat("mem_info_", pool, "_used"));
  if (!(total_file >> total && used_file >> used)) return std::nullopt;
  return std::max<int64_t>(total - used, 0);
}

}  // namespace

std::optional<ApuMemory> FreeApuMemory(const Card& card, const std::filesystem::path& root) {
  if (!card.is_integrated() || card.pci_address.empty()) return std::nullopt;
  const std::filesystem::path device = root / "sys/bus/pci/devices" / card.pci_address;
  const std::optional<int64_t> reserved = FreeBytesOf(device, "vram");
  const std::optional<int64_t> borrowable = FreeBytesOf(device, "gtt");
  if (!reserved || !borrowable) return std::nullopt;
  return ApuMemory{*reserved, *borrowable};
}

}  // namespace reprise::vulkan
