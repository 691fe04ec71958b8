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
                        "\"CPU\"; choose one of auto, cuda, cpu, reference"));
}

TEST(Registry, AutoTakesCudaOnlyIfItStarts) {
  const absl::Status cuda = CreateBackend("cuda", {}).status();
  if (!cuda.ok()) {
    EXPECT_TRUE(FailsWith(cuda, absl::StatusCode::kUnavailable, "back end cuda cannot start: "));
  }
  ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Backend> backend, CreateBackend("auto", {}));
  EXPECT_EQ(backend->info().name, cuda.ok() ? "cuda" : "cpu");
}

}  // namespace
}  // namespace reprise
