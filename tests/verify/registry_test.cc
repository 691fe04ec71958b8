#include "engine/backend/registry.h"

#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

TEST(Registry, CreatesByName) {
  for (const char* name : {"cpu", "reference"}) {
    ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Backend> backend, CreateBackend(name, {}));
    EXPECT_EQ(backend->info().name, name);
  }
}

TEST(Registry, ListsTheChoicesForAnUnknownName) {
  EXPECT_TRUE(FailsWith(CreateBackend("CPU", {}), absl::StatusCode::kInvalidArgument,
                        "\"CPU\"; choose one of auto, cuda, vulkan, cpu, reference"));
}

TEST(Registry, ABackEndWithoutCardsRefusesADevice) {
  for (const char* name : {"cpu", "reference"}) {
    EXPECT_TRUE(FailsWith(CreateBackend(name, {.device = "0"}), absl::StatusCode::kInvalidArgument,
                          "it runs on no card, so --device \"0\" cannot be met"));
  }
  EXPECT_TRUE(FailsWith(CreateBackend("auto", {.device = "no such card"}),
                        absl::StatusCode::kInvalidArgument, "--device \"no such card\""));
}

TEST(Registry, AutoTakesTheFirstThatStartsOnHardware) {
  std::string expected = "cpu";
  for (const char* name : {"vulkan", "cuda"}) {
    const absl::StatusOr<std::unique_ptr<Backend>> named = CreateBackend(name, {});
    if (!named.ok()) {
      EXPECT_TRUE(FailsWith(named, absl::StatusCode::kUnavailable,
                            Cat("back end ", name, " cannot start: ")));
    } else if (!(*named)->info().device.starts_with("llvmpipe")) {
      expected = name;
    }
  }
  ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Backend> backend, CreateBackend("auto", {}));
  EXPECT_EQ(backend->info().name, expected);
}

}  // namespace
}  // namespace reprise
