// The real binary and its module, as a user runs them.
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "tests/server/running_server.h"
#include "tests/server/tiny_model.h"

namespace reprise {
namespace {

const Arguments kOnLavapipe = {"--backend", "vulkan", "--device", "llvmpipe"};

// The folder in which this process's Mesa would cache compiled shaders. A child process has a
// temporary home, and would compile them all again on every run if it were not given this folder.
std::string MesaCacheFolder() {
  for (const char* variable : {"MESA_SHADER_CACHE_DIR", "XDG_CACHE_HOME"}) {
    if (const char* folder = std::getenv(variable)) return folder;
  }
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::string(home) + "/.cache" : testing::TempDir();
}

TEST(VulkanCommands, VerifyPassesAndKeepsItsPipelines) {
  const TempFolder model, cache;
  const Outcome outcome =
      RunReprise(Join({"verify", "--model", SaveFiles(model.path())}, kOnLavapipe),
                 {{"XDG_CACHE_HOME", cache.path()}, {"MESA_SHADER_CACHE_DIR", MesaCacheFolder()}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(Has(outcome.out, "agrees with reference"));
  EXPECT_FALSE(std::filesystem::is_empty(cache.path() / "reprise"));
}

TEST(VulkanCommands, AWrongDeviceListsTheCards) {
  EXPECT_TRUE(Failed(RunReprise({"inspect", "--model", "random:qwen3-0.6b", "--backend", "vulkan",
                                 "--device", "no such card"}),
                     1, "(llvmpipe"));
}

TEST(VulkanCommands, ServeGivesTheSameGreedyAnswerAsTheCpu) {
  const TempFolder model;
  SaveFiles(model.path());
  const auto answer = [&](const Arguments& backend_flags, const std::string& backend) {
    RunningServer server(Join({"--model", model.path(), "--max-batch-tokens", "8"}, backend_flags),
                         {{"MESA_SHADER_CACHE_DIR", MesaCacheFolder()}});
    server.AwaitReady();
    const Outcome outcome = RunReprise({"generate", "Hello", "--target", server.address(),
                                        "--temperature", "0", "--max-tokens", "8"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    const Outcome stopped = server.process().Stop(SIGTERM);
    EXPECT_EQ(stopped.status, 0);
    EXPECT_TRUE(Has(stopped.err, backend));
    return outcome.out;
  };
  const std::string expected = answer({}, "cpu");
  EXPECT_GE(expected.size(), 8);
  EXPECT_EQ(answer(kOnLavapipe, "llvmpipe"), expected);
}

}  // namespace
}  // namespace reprise
