// The shaders as real cards get them, checked without a card: by the SPIR-V validator with each
// vendor's sizes, and by Mesa's compiler for AMD. CMakeLists.txt runs each with its tools.
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/backend/vulkan/lower_attention.h"
#include "engine/backend/vulkan/matmul_kernels.h"
#include "engine/backend/vulkan/queries.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

// These wrappers make the driver keep each pipeline's statistics and machine code.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
extern "C" decltype(vkCreateDevice) __real_vkCreateDevice;
extern "C" VkResult __wrap_vkCreateDevice(VkPhysicalDevice card, const VkDeviceCreateInfo* wanted,
                                          const VkAllocationCallbacks* allocator,
                                          VkDevice* device) {
  VkDeviceCreateInfo info = *wanted;
  std::vector<const char*> extensions(info.ppEnabledExtensionNames,
                                      info.ppEnabledExtensionNames + info.enabledExtensionCount++);
  extensions.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  const VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      const_cast<void*>(info.pNext), VK_TRUE};
  info.ppEnabledExtensionNames = extensions.data();
  info.pNext = &feature;
  return __real_vkCreateDevice(card, &info, allocator, device);
}

extern "C" decltype(vkCreateComputePipelines) __real_vkCreateComputePipelines;
extern "C" VkResult __wrap_vkCreateComputePipelines(VkDevice device, VkPipelineCache cache,
                                                    uint32_t /*count*/,
                                                    const VkComputePipelineCreateInfo* wanted,
                                                    const VkAllocationCallbacks* allocator,
                                                    VkPipeline* pipeline) {
  VkComputePipelineCreateInfo info = *wanted;
  info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
  return __real_vkCreateComputePipelines(device, cache, 1, &info, allocator, pipeline);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace reprise::vulkan {
namespace {

using enum Encoding;

// The pipelines of attention and of matmuls, with their names. The commonest encodings get every
// candidate, and the others one for each kind of kernel.
std::map<Variant, std::string> HotVariantsOf(const Card& card) {
  std::map<Variant, std::string> variants;
  for (const uint size : {64, 128, 256, 512}) {
    for (const bool is_fp8 : {false, true}) {
      variants[AttentionVariant(card, size, is_fp8)] =
          Cat("attention ", size, is_fp8 ? " fp8" : "");
    }
  }
  std::vector<std::pair<Encoding, bool>> products = {{kQ4_K, false}};  // Gated or not.
  for (const Encoding encoding : kEncodings) products.emplace_back(encoding, encoding != kQ6_K);
  for (const auto& [encoding, is_gated] : products) {
    const bool is_common = encoding == kBf16 || encoding == kQ4_K || encoding == kQ6_K;
    const bool has_experts = encoding == kMxfp4;
    const Matmul::Operand weights = {.encoding = encoding};
    const Matmul matmul = {
        .depth = 5120,
        .norm = op::RmsNorm(),
        .arithmetic = ArithmeticFor(card.features, encoding),
        .products = {{weights, is_gated ? std::optional(weights) : std::nullopt}}};
    for (const int rows : is_common ? std::vector{1, 16, 64, 512} : std::vector{1, 512}) {
      std::vector<MatmulKernel> kernels = KernelsFor(card, matmul, rows);
      EXPECT_FALSE(kernels.empty());
      if (!is_common) kernels.resize(std::min<size_t>(kernels.size(), 2));
      for (const MatmulKernel& kernel : kernels) {
        const uint routing = has_experts ? kSortedChoices : kNoExperts;
        variants[VariantOf(card.features, matmul, encoding, kernel, routing)] =
            Cat(EncodingName(encoding), is_gated ? " gated " : " ", kernel.Name());
      }
    }
  }
  return variants;
}

bool UsesFragments(Shader shader) {
  using enum Shader;
  return shader == kF16Matrices || shader == kIntegerMatrices || shader == kMatrixAttention;
}

// As spirv-opt takes them. A boolean constant needs a word, so the shader's own are looked up.
std::string ValuesOf(const Variant& variant) {
  constexpr uint32_t kHeaderWords = 5, kOpDecorate = 71, kSpecId = 1, kOpSpecConstantFalse = 49;
  const std::span<const uint32_t> code = CodeOf(variant.shader);
  std::map<uint32_t, uint32_t> numbers;  // By result id.
  std::map<uint32_t, std::string> values;
  for (size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
    const uint32_t op = code[at] & 0xffff;
    if (op == kOpDecorate && code[at + 2] == kSpecId) {
      const uint32_t number = numbers[code[at + 1]] = code[at + 3];
      values[number] =
          Cat(number < variant.constants.size() ? variant.constants[number] : variant.lanes);
    } else if (op == kOpSpecConstantFalse) {
      std::string& value = values.at(numbers.at(code[at + 2]));
      value = value == "0" ? "false" : "true";
    }
  }
  return absl::StrJoin(values, " ", absl::PairFormatter(":"));
}

struct Vendor {
  const char* name;
  uint32_t lanes;
  FragmentShape f16, integers;
  uint32_t shared_kibibytes;

  friend void PrintTo(const Vendor& vendor, std::ostream* out) { *out << vendor.name; }
};

using WithTheSizesOf = testing::TestWithParam<Vendor>;

INSTANTIATE_TEST_SUITE_P(
    , WithTheSizesOf,
    testing::Values(Vendor{"AmdRdna3", 32, {16, 16, 16}, {16, 16, 16}, 64},
                    Vendor{"SubgroupsOf64", 64, {16, 16, 16}, {16, 16, 16}, 64},
                    Vendor{"IntelAlchemist", 8, {8, 8, 16}, {8, 8, 32}, 48},
                    Vendor{"IntelBattlemage", 16, {8, 16, 16}, {8, 16, 32}, 48},
                    Vendor{"Nvidia", 32, {16, 16, 16}, {16, 16, 32}, 48}),
    testing::PrintToStringParamName());

// Until its constants are set and folded, the validator cannot check a shader's matrices or arrays.
TEST_P(WithTheSizesOf, TheMatrixShadersAreValid) {
  const Vendor& vendor = GetParam();
  Card card = {.features = {vendor.lanes, std::nullopt, true, vendor.f16, vendor.integers}};
  card.properties.limits = {.maxComputeSharedMemorySize = vendor.shared_kibibytes << 10,
                            .maxComputeWorkGroupInvocations = 1024,
                            .maxComputeWorkGroupSize = {1024}};
  const TempFolder folder;
  int checked = 0;
  for (const auto& [variant, name] : HotVariantsOf(card)) {
    if (!UsesFragments(variant.shader)) continue;
    const std::span<const uint32_t> code = CodeOf(variant.shader);
    Save(folder.path() / "shader", {reinterpret_cast<const char*>(code.data()), code.size_bytes()});
    const Outcome outcome = Shell(
        "cd \"$FOLDER\" && spirv-opt --skip-validation --set-spec-const-default-value \"$VALUES\" "
        "--freeze-spec-const --fold-spec-const-op-composite shader -o set && "
        "spirv-val --target-env vulkan1.1 set",
        {{"FOLDER", folder.path()}, {"VALUES", ValuesOf(variant)}});
    EXPECT_EQ(outcome.status, 0) << name << ": " << outcome.err;
    ++checked;
  }
  EXPECT_GT(checked, 40);
}

// What the driver says of a compiled pipeline.
struct Compiled {
  std::map<std::string, uint64_t> statistics;
  std::string machine_code;
};

Compiled Inspect(VkDevice device, VkPipeline pipeline) {
  const VkPipelineExecutableInfoKHR info = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, nullptr,
                                            pipeline};
  const auto list_statistics = reinterpret_cast<PFN_vkGetPipelineExecutableStatisticsKHR>(
      vkGetDeviceProcAddr(device, "vkGetPipelineExecutableStatisticsKHR"));
  const auto list_texts = reinterpret_cast<PFN_vkGetPipelineExecutableInternalRepresentationsKHR>(
      vkGetDeviceProcAddr(device, "vkGetPipelineExecutableInternalRepresentationsKHR"));
  Compiled compiled;
  for (const auto& statistic : ListOf<VkPipelineExecutableStatisticKHR>(
           {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR}, list_statistics, device, &info)) {
    compiled.statistics[statistic.name] = statistic.value.u64;
  }
  auto texts = ListOf<VkPipelineExecutableInternalRepresentationKHR>(
      {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR}, list_texts, device,
      &info);
  compiled.machine_code.resize(texts.back().dataSize);
  texts.back().pData = compiled.machine_code.data();
  auto count = static_cast<uint32_t>(texts.size());
  list_texts(device, &info, &count, texts.data());
  return compiled;
}

struct AmdChip {
  const char* family;  // As RADV_FORCE_FAMILY names it.
  const char* arithmetic;

  friend void PrintTo(const AmdChip& chip, std::ostream* out) { *out << chip.family; }
};

using OnAmd = testing::TestWithParam<AmdChip>;

INSTANTIATE_TEST_SUITE_P(
    , OnAmd,
    testing::Values(AmdChip{"navi31",
                            "F16 matrices 16x16x16, integer matrices 16x16x16 and packed integers"},
                    AmdChip{"navi21", "FP32 floats, packed integers"},
                    AmdChip{"vega10", "FP32 floats, plain integers"}),
    testing::PrintToStringParamName());

// Prints each pipeline's statistics, which `ctest --verbose` shows.
TEST_P(OnAmd, NoHotShaderSpillsAndEachUsesItsInstructions) {
  setenv("RADV_FORCE_FAMILY", GetParam().family, 1);
  ASSERT_OK_AND_ASSIGN(const auto device, Device::Open("", /*allow_software=*/false));
  ASSERT_EQ(device->card().features.DescribeArithmetic(), GetParam().arithmetic);
  ASSERT_OK_AND_ASSIGN(const auto pipelines, Pipelines::Create(*device, ""));
  for (const auto& [variant, name] : HotVariantsOf(device->card())) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(VkPipeline pipeline, pipelines->Get(variant));
    const auto [statistics, code] = Inspect(device->handle(), pipeline);
    EXPECT_EQ(statistics.at("Spilled VGPRs"), 0);
    EXPECT_EQ(statistics.at("Spilled SGPRs"), 0);
    EXPECT_EQ(statistics.at("Scratch size"), 0);
    EXPECT_LE(statistics.at("LDS size"), device->card().limits().maxComputeSharedMemorySize);
    const bool is_packed =
        variant.shader == Shader::kPackedMatvec || variant.shader == Shader::kPackedMatmul;
    EXPECT_EQ(absl::StrContains(code, "v_dot4"), is_packed);
    EXPECT_EQ(absl::StrContains(code, "v_wmma"), UsesFragments(variant.shader));
    std::cout << absl::StrFormat(
        "%-64s %3d registers, %5d shared bytes, %2d subgroups, %5d instructions\n", name,
        statistics.at("VGPRs"), statistics.at("LDS size"), statistics.at("Subgroups per SIMD"),
        statistics.at("Instructions"));
  }
}

}  // namespace
}  // namespace reprise::vulkan
