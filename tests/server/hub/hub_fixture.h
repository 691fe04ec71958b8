// What the tests of downloads share: a mock hub that has the tiny model, and an empty cache.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "tests/server/hub/mock_hub.h"

namespace reprise {

inline constexpr char kCommit[] = "1111111111111111111111111111111111111111";
inline constexpr char kLaterCommit[] = "2222222222222222222222222222222222222222";
inline constexpr char kWeights[] = "model.safetensors";
inline constexpr char kIndex[] = "model.safetensors.index.json";

inline bool GetsWeights(const MockRequest& request) {
  return request.method == "GET" && request.path == Cat("/content/", kWeights);
}

class HubTest : public testing::Test {
 protected:
  HubTest() { mock_.Publish(kCommit, files_); }

  Outcome Pull(const Arguments& more = {}) {
    return RunReprise(Join({"pull", MockHub::kRepo}, more), variables_);
  }
  Outcome Generate() {
    return RunReprise({"generate", "Hi", "--model", MockHub::kRepo, "--backend", "cpu",
                       "--max-tokens", "1", "--max-context", "16"},
                      variables_);
  }

  std::filesystem::path Repo() const { return home_.path() / "hub/models--org--tiny"; }
  std::filesystem::path Snapshot(const std::string& commit = kCommit) const {
    return Repo() / "snapshots" / commit;
  }
  std::string WeightsBlob() const { return BlobName(kWeights, files_.at(kWeights)); }
  std::filesystem::path PartialWeightsFile() const {
    return Repo() / "blobs" / (WeightsBlob() + ".incomplete");
  }

  // The first byte that each GET of a weight file has asked for, since the last call.
  std::vector<size_t> StartsOfDownloads() {
    std::vector<size_t> starts;
    for (const MockRequest& request : mock_.storage().TakeRequests()) {
      if (request.method == "GET") starts.push_back(request.range_start);
    }
    return starts;
  }

  void ExpectPulled(const Outcome& outcome, const std::string& commit = kCommit) const {
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(outcome.out, Snapshot(commit).string() + "\n");
    Files found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(Snapshot(commit))) {
      if (entry.is_directory()) continue;
      found[entry.path().lexically_relative(Snapshot(commit))] = Contents(entry);
    }
    EXPECT_TRUE(found == files_);
  }

  void ExpectNoWeights() const {
    EXPECT_FALSE(std::filesystem::exists(Repo() / "blobs" / WeightsBlob()));
    EXPECT_FALSE(std::filesystem::is_symlink(Snapshot() / kWeights));
    EXPECT_FALSE(std::filesystem::exists(Repo() / "refs/main"));
  }

  Files files_ = TinyModelFiles();
  MockHub mock_;
  TempFolder home_;
  Variables variables_ = {{"HF_ENDPOINT", mock_.hub().url() + "/"}, {"HF_HOME", home_.path()}};
};

}  // namespace reprise
