#include "tests/backend/vulkan/emulation/emulated_matrices.h"

#include <cstdlib>
#include <map>
#include <string>

#include "absl/strings/str_split.h"
#include "engine/base/status.h"
#include "tests/support/process.h"

namespace reprise::vulkan {
namespace {

const char* Sizes() { return std::getenv("REPRISE_TEST_FRAGMENTS"); }

// Each may be decimal, or hexadecimal after "0x".
std::vector<uint32_t> NumbersIn(const std::string& text, const char* separators) {
  std::vector<uint32_t> numbers;
  for (const auto number : absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipEmpty())) {
    numbers.push_back(std::stoul(std::string(number), nullptr, 0));
  }
  return numbers;
}

}  // namespace

bool EmulatesMatrices() { return Sizes() != nullptr; }

VkResult ListEmulatedMatrices(VkPhysicalDevice /*card*/, uint32_t* count,
                              VkCooperativeMatrixPropertiesKHR* list) {
  const std::vector<uint32_t> sizes = NumbersIn(Sizes(), "x");
  const auto matrices = [&](uint32_t depth, VkComponentTypeKHR numbers, VkComponentTypeKHR sums) {
    return VkCooperativeMatrixPropertiesKHR{.MSize = sizes.at(0),
                                            .NSize = sizes.at(1),
                                            .KSize = depth,
                                            .AType = numbers,
                                            .BType = numbers,
                                            .CType = sums,
                                            .ResultType = sums,
                                            .scope = VK_SCOPE_SUBGROUP_KHR};
  };
  *count = 2;
  if (list == nullptr) return VK_SUCCESS;
  list[0] = matrices(16, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR);
  list[1] = matrices(sizes.at(2), VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR);
  return VK_SUCCESS;
}

std::vector<uint32_t> EmulatedCodeOf(Shader shader) {
  const std::map<Shader, const char*> names = {{Shader::kF16Matrices, "f16_matrices"},
                                               {Shader::kIntegerMatrices, "integer_matrices"},
                                               {Shader::kMatrixAttention, "matrix_attention"}};
  if (!EmulatesMatrices() || !names.contains(shader)) return {};
  const std::string file =
      ProgramPath(Cat("../tests/backend/vulkan/", names.at(shader), "_", Sizes(), ".inc"));
  std::vector<uint32_t> code = NumbersIn(Contents(file), "{},\n");
  EXPECT_FALSE(code.empty()) << file << " is missing";
  return code;
}

}  // namespace reprise::vulkan
