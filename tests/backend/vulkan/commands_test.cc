// The real binary and its module, as a user runs them.
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "tests/server/running_server.h"
#include "tests/server/tiny_model.h"

namespace reprise {
namespace {

const Arguments kOnLavapipe = {"--backend", "vulkan", "--device", "llvmpipe"};

TEST(VulkanCommands, VerifyPassesAndKeepsItsPipelines) {
  const TempFolder model, cache;
  const Outcome outcome =
      RunReprise(Join({"verify", "--model", SaveFiles(model.path())}, kOnLavapipe),
                 {{"XDG_CACHE_HOME", cache.path()}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(Has(outcome.out, "agrees with reference"));
  EXPECT_FALSE(std::filesystem::is_empty(cache.path() / "reprise"));
}

TEST(VulkanCommands, AWrongDeviceListsTheCards) {
  EXPECT_TRUE(Failed(RunReprise({"inspect", "--model", "random:qwen3-0.6b", "--backend", "vulkan",
                                 "--device", "no such card"}),
                     1, "(llvmpipe"));
}

TEST(VulkanCommands, TheRealModelSaysParisOverGrpc) {
  const char* model = std::getenv("REPRISE_TEST_MODEL");
  if (model == nullptr) GTEST_SKIP() << "set REPRISE_TEST_MODEL, as scripts/test does";
  RunningServer server(Join({"--model", model, "--max-batch-tokens", "64"}, kOnLavapipe));
  server.AwaitReady();
  const Outcome answer = RunReprise({"generate", "What is the capital of France?", "--target",
                                     server.address(), "--temperature", "0", "--max-tokens", "8"});
  EXPECT_TRUE(Has(answer.out, "Paris")) << answer.err << server.process().err();
  EXPECT_EQ(server.process().Stop(SIGTERM).status, 0);
}

}  // namespace
}  // namespace reprise
