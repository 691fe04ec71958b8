// Downloads, through the real binary.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "engine/base/status.h"
#include "server/cli/model_source.h"
#include "tests/server/hub/hub_fixture.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

TEST_F(HubTest, FillsTheStandardCacheWithOnlyTheFilesNeeded) {
  files_["generation_config.json"] = "";
  files_["chat_template.jinja"] = "hello\n";
  files_["special_tokens_map.json"] = "{}";
  files_["additional_chat_templates/tool_use.jinja"] = "tools";
  Files published = files_;
  published.insert({{"README.md", "words"}, {"pytorch_model.bin", "the weights again"}});
  mock_.Publish(kCommit, published);

  const Outcome outcome = Pull();
  ExpectPulled(outcome);
  EXPECT_TRUE(Has(outcome.err, "downloading model.safetensors"));
  EXPECT_EQ(Contents(Repo() / "refs/main"), kCommit);
  // As `git hash-object` names these two.
  EXPECT_EQ(fs::read_symlink(Snapshot() / "chat_template.jinja"),
            "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a");
  EXPECT_EQ(fs::read_symlink(Snapshot() / "generation_config.json"),
            "../../blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
}

TEST_F(HubTest, ALaterCommitDownloadsOnlyWhatChanged) {
  ExpectPulled(Pull());
  files_["chat_template.jinja"] = "another";
  mock_.Publish(kLaterCommit, files_);
  ExpectPulled(Pull(), kLaterCommit);
  EXPECT_EQ(Contents(Repo() / "refs/main"), kLaterCommit);
  EXPECT_EQ(StartsOfDownloads().size(), 1);
}

TEST_F(HubTest, PullsAnAdapterWhichLoraThenFindsOffline) {
  files_ = {{"adapter_config.json", R"({"peft_type": "LORA", "r": 2})"},
            {"adapter_model.safetensors", "damaged"}};
  Files published = files_;
  published["optimizer.pt"] = "large";
  mock_.Publish(kLaterCommit, published);
  ExpectPulled(Pull({"--adapter"}), kLaterCommit);
  variables_["HF_HUB_OFFLINE"] = "1";
  EXPECT_TRUE(Failed(RunReprise({"inspect", "--model", "random:qwen3-0.6b", "--backend", "cpu",
                                 "--lora", Cat("a=", MockHub::kRepo)},
                                variables_),
                     1, (Snapshot(kLaterCommit) / "adapter_model.safetensors").string()));
}

TEST_F(HubTest, TakesARevision) {
  ExpectPulled(Pull({"--revision", kCommit}));
  EXPECT_FALSE(fs::exists(Repo() / "refs"));
  ExpectPulled(Pull({"--revision", "refs/pr/1"}));
  EXPECT_EQ(Contents(Repo() / "refs/refs/pr/1"), kCommit);
  EXPECT_TRUE(Failed(Pull({"--revision", "v9"}), 1, "at revision v9"));
  EXPECT_TRUE(Failed(Pull({"--revision", "../main"}), 2, "--revision"));
}

TEST_F(HubTest, DownloadsTheShardsThatTheIndexNames) {
  files_.erase(kWeights);
  files_[kIndex] = R"({"weight_map": {"a": "1.safetensors", "b": "more/2.safetensors"}})";
  files_.insert({{"1.safetensors", "one"}, {"more/2.safetensors", "two"}});
  mock_.Publish(kCommit, files_);
  ExpectPulled(Pull());

  fs::remove(Snapshot() / "1.safetensors");
  variables_["HF_HUB_OFFLINE"] = "1";
  EXPECT_TRUE(Failed(Pull(), 1, "not whole"));
}

TEST_F(HubTest, KeepsNamesFromTheServerInsideTheCache) {
  for (const std::string header : {"X-Repo-Commit", "X-Linked-Etag"}) {
    mock_.Intercept([=](auto&, MockResponse& response) { response.headers[header] = "../../out"; });
    EXPECT_TRUE(Failed(Pull(), 1, "check HF_ENDPOINT"));
  }
  mock_.Intercept(nullptr);
  files_.erase(kWeights);
  for (const std::string& name :
       {std::string("../../../../out"), (home_.path() / "out").string()}) {
    files_[kIndex] = Cat(R"({"weight_map": {"a": ")", name, R"("}})");
    mock_.Publish(kCommit, files_);
    EXPECT_TRUE(Failed(Pull(), 1, "inside the model's folder"));
  }
  EXPECT_FALSE(fs::exists(home_.path() / "out"));
}

TEST_F(HubTest, NamesTheFileThatAModelLacks) {
  for (const char* file : {kWeights, "tokenizer.json", "config.json"}) {
    files_.erase(file);
    mock_.Publish(kCommit, files_);
    EXPECT_TRUE(Failed(Pull(), 1, file));
  }
}

TEST_F(HubTest, ExplainsRefusals) {
  const std::map<int, std::string> advice = {
      {401, "set HF_TOKEN"}, {403, "accept its terms"}, {404, "no model"}};
  for (const auto& [status, words] : advice) {
    mock_.Intercept(
        [code = status](auto&, MockResponse& response) { response = {.status = code}; });
    const Outcome outcome = Pull();
    EXPECT_TRUE(Failed(outcome, 1, Cat("answered ", status)));
    EXPECT_TRUE(Has(outcome.err, words));
  }
  const LoopbackPort closed;
  variables_["HF_ENDPOINT"] = "http://" + closed.address();
  EXPECT_TRUE(Failed(Pull(), 1, "cannot reach"));
  EXPECT_TRUE(fs::is_empty(home_.path()));
}

TEST_F(HubTest, SendsTheTokenToTheHubAlone) {
  const auto tokens_at = [](MockServer& server) {
    std::set<std::string> tokens;
    for (const MockRequest& request : server.TakeRequests()) tokens.insert(request.authorization);
    return tokens;
  };
  Save(home_.path() / "token", "hf_saved\n");
  variables_["HF_TOKEN"] = "hf_given\r\n";
  const Outcome outcome = Pull();
  ExpectPulled(outcome);
  EXPECT_FALSE(Has(outcome.err, "hf_given"));
  EXPECT_EQ(tokens_at(mock_.hub()), std::set<std::string>{"Bearer hf_given"});
  EXPECT_EQ(tokens_at(mock_.storage()), std::set<std::string>{""});

  variables_.erase("HF_TOKEN");
  ExpectPulled(Pull());
  EXPECT_EQ(tokens_at(mock_.hub()), std::set<std::string>{"Bearer hf_saved"});

  variables_["HF_TOKEN"] = "two\nlines";
  EXPECT_TRUE(Failed(Pull(), 1, "HF_TOKEN"));
}

TEST_F(HubTest, ResumesABrokenTransfer) {
  mock_.Intercept([](const MockRequest& request, MockResponse& response) {
    if (GetsWeights(request) && request.range_start < 2000) response.send_only = 1000;
  });
  ExpectPulled(Pull());
  EXPECT_EQ(StartsOfDownloads(), (std::vector<size_t>{0, 1000, 2000}));
}

TEST_F(HubTest, ResumesAfterBeingKilled) {
  mock_.Intercept([](const MockRequest& request, MockResponse& response) {
    if (!GetsWeights(request) || request.range_start > 0) return;
    response.send_only = 1000;
    response.stall = true;
  });
  Process first(Reprise({"pull", MockHub::kRepo}), variables_);
  ASSERT_TRUE(Eventually([&] { return Contents(PartialWeightsFile()).size() == 1000; }));
  first.Stop(SIGKILL);
  ExpectNoWeights();
  ExpectPulled(Pull());
  EXPECT_EQ(StartsOfDownloads(), (std::vector<size_t>{0, 1000}));
}

TEST_F(HubTest, StartsAgainIfTheServerIgnoresTheRange) {
  Save(PartialWeightsFile(), files_[kWeights].substr(0, 1000));
  mock_.Intercept([&](const MockRequest& request, MockResponse& response) {
    if (GetsWeights(request)) response = {.body = files_.at(kWeights)};
  });
  ExpectPulled(Pull());
  EXPECT_EQ(StartsOfDownloads(), std::vector<size_t>{1000});
}

TEST_F(HubTest, StartsAgainIfTheEarlierPartWasWrong) {
  Save(PartialWeightsFile(), "rubbish");
  ExpectPulled(Pull());
  EXPECT_EQ(StartsOfDownloads(), (std::vector<size_t>{7, 0}));
}

TEST_F(HubTest, ReplacesABlobThatWasCutShort) {
  ExpectPulled(Pull());
  fs::resize_file(Snapshot() / kWeights, 1000);
  ExpectPulled(Pull());
}

TEST_F(HubTest, RefusesContentsThatDiffer) {
  const auto pull_with = [&](void (*change)(MockResponse&)) {
    mock_.Intercept([change](const MockRequest& request, MockResponse& response) {
      if (GetsWeights(request)) change(response);
    });
    const Outcome outcome = Pull();
    ExpectNoWeights();
    return outcome;
  };
  EXPECT_TRUE(Failed(pull_with([](MockResponse& r) { r.body[500] ^= 1; }), 1, "checksum"));
  EXPECT_TRUE(Failed(pull_with([](MockResponse& r) { r.body += "x"; }), 1, "more than the stated"));
  EXPECT_TRUE(Failed(pull_with([](MockResponse& r) { r.status = 403; }), 1, "answered 403"));
}

TEST_F(HubTest, WaitsForWhoeverHoldsTheLock) {
  const fs::path path = home_.path() / "hub/.locks/models--org--tiny" / (WeightsBlob() + ".lock");
  Save(path, "");
  const int lock = open(path.c_str(), O_RDWR | O_CLOEXEC);
  ASSERT_EQ(flock(lock, LOCK_EX), 0);
  Process pull(Reprise({"pull", MockHub::kRepo}), variables_);
  ASSERT_TRUE(pull.AwaitLog("waiting for another download"));
  Save(Repo() / "blobs" / WeightsBlob(), files_[kWeights]);
  close(lock);
  ExpectPulled(pull.Wait());
  EXPECT_TRUE(StartsOfDownloads().empty());
}

TEST_F(HubTest, ACachedModelStartsWithoutTheNetwork) {
  files_.erase("generation_config.json");
  mock_.Publish(kCommit, files_);
  EXPECT_EQ(Generate().status, 0);
  EXPECT_FALSE(mock_.hub().TakeRequests().empty());
  EXPECT_EQ(Generate().status, 0);
  EXPECT_TRUE(mock_.hub().TakeRequests().empty());
}

TEST_F(HubTest, CompletesWhatAnotherProgramCachedIfTheHubAnswers) {
  Files some = files_;
  some.erase("generation_config.json");
  SaveFiles(Snapshot(), some);
  Save(Repo() / "refs/main", kCommit);

  mock_.Intercept([](auto&, MockResponse& response) { response.stall = true; });
  const Outcome outcome = Generate();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(Has(outcome.err, "using the cached org/tiny"));

  mock_.Intercept(nullptr);
  // Retry, because a busy machine may miss the 1 s timeout for optional files.
  EXPECT_TRUE(Eventually(
      [&] { return Generate().status != 0 || fs::exists(Snapshot() / "generation_config.json"); }));
  EXPECT_EQ(Contents(Snapshot() / "generation_config.json"), files_["generation_config.json"]);
  EXPECT_TRUE(StartsOfDownloads().empty());
}

// Such a cache lacks the .no_exist marks for files that the repository does not have.
TEST_F(HubTest, OpensACacheThatKnowsOfFewerOptionalFiles) {
  ExpectPulled(Pull());
  fs::remove_all(Repo() / ".no_exist");
  mock_.storage().TakeRequests();
  variables_["HF_HUB_OFFLINE"] = "1";
  EXPECT_EQ(Generate().status, 0);

  variables_.erase("HF_HUB_OFFLINE");
  mock_.Intercept([](auto&, MockResponse& response) { response = {.status = 503}; });
  const Outcome outcome = Generate();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_FALSE(Has(outcome.err, "retry"));

  mock_.Intercept(nullptr);
  files_["special_tokens_map.json"] = "{}";
  mock_.Publish(kCommit, files_);
  // Retry, because a busy machine may miss the 1 s timeout for optional files.
  EXPECT_TRUE(Eventually([&] {
    return Generate().status != 0 || fs::exists(Snapshot() / "special_tokens_map.json");
  }));
  EXPECT_EQ(Contents(Snapshot() / "special_tokens_map.json"), "{}");
  EXPECT_TRUE(StartsOfDownloads().empty());
}

TEST_F(HubTest, OfflineUsesTheCacheAlone) {
  variables_["HF_HUB_OFFLINE"] = "True";
  EXPECT_TRUE(Failed(Pull(), 1, "HF_HUB_OFFLINE"));
  SaveFiles(Snapshot(), files_);
  Save(Repo() / "refs/main", kCommit);
  ExpectPulled(Pull());
  EXPECT_TRUE(mock_.hub().TakeRequests().empty());
}

TEST_F(HubTest, FindsTheCacheWherePythonDoes) {
  const std::string home = home_.path();
  variables_.erase("HF_HOME");
  const std::vector<std::array<std::string, 3>> each_overrides_the_last = {
      {"HOME", home, "/.cache/huggingface/hub"},
      {"XDG_CACHE_HOME", home + "/xdg", "/xdg/huggingface/hub"},
      {"HF_HOME", "~/with space", "/with space/hub"},
      {"HUGGINGFACE_HUB_CACHE", "~/older", "/older"},
      {"HF_HUB_CACHE", home + "/direct", "/direct"}};
  for (const auto& [variable, value, cache] : each_overrides_the_last) {
    variables_[variable] = value;
    EXPECT_EQ(Pull().out, Cat(home, cache, "/models--org--tiny/snapshots/", kCommit, "\n"));
  }
  Save(home + "/file", "");
  variables_["HF_HUB_CACHE"] = home + "/file";
  EXPECT_TRUE(Failed(Pull(), 1, "cannot write"));
}

class GgufHubTest : public HubTest {
 protected:
  GgufHubTest() {
    Publish({"README.md", "config.json", "imatrix.gguf", "mmproj-F16.gguf", "Tiny-1.5B-BF16.gguf",
             "Tiny-1.5B-Q4_K_M.gguf", "Tiny-1.5B-UD-Q4_K_M.gguf", "Tiny-1.5B-q4_k_s.gguf",
             "Q8_0/Tiny-1.5B-Q8_0-00001-of-00002.gguf", "Q8_0/Tiny-1.5B-Q8_0-00002-of-00002.gguf"});
  }

  // Each file holds its name.
  void Publish(const std::vector<std::string>& names) {
    files_.clear();
    for (const std::string& name : names) files_[name] = name;
    mock_.Publish(kCommit, files_);
  }

  Outcome PullTag(const std::string& tag) {
    return RunReprise({"pull", Cat(MockHub::kRepo, tag)}, variables_);
  }

  void ExpectGives(const std::string& tag, const std::string& file,
                   const std::string& commit = kCommit) {
    const Outcome outcome = PullTag(tag);
    EXPECT_EQ(outcome.out, (Snapshot(commit) / file).string() + "\n") << outcome.err;
    EXPECT_EQ(Contents(Snapshot(commit) / file), files_[file]);
  }
};

TEST_F(GgufHubTest, ATagFetchesOnlyItsFilesInAnyLetterCase) {
  ExpectGives(":q4_k_m", "Tiny-1.5B-Q4_K_M.gguf");
  ExpectGives(":Q4_K_S", "Tiny-1.5B-q4_k_s.gguf");
  ExpectGives(":UD-Q4_K_M", "Tiny-1.5B-UD-Q4_K_M.gguf");
  ExpectGives(":Tiny-1.5B-BF16.gguf", "Tiny-1.5B-BF16.gguf");
  EXPECT_EQ(StartsOfDownloads().size(), 4);
  ExpectGives(":Q8_0", "Q8_0/Tiny-1.5B-Q8_0-00001-of-00002.gguf");
  EXPECT_EQ(StartsOfDownloads().size(), 2);
}

TEST_F(GgufHubTest, AWrongTagListsThoseThatExist) {
  for (const std::string tag : {"Q4_K", "F16", "imatrix"}) {
    EXPECT_TRUE(Failed(PullTag(":" + tag), 1,
                       Cat("no GGUF file has the tag ", tag,
                           "; after a colon, name one of Q8_0, BF16, Q4_K_M, UD-Q4_K_M, q4_k_s")));
  }
  for (const char* tag : {":", ":../x", ":a:b"}) EXPECT_TRUE(Failed(PullTag(tag), 2, "org/name"));
  Publish({"a-7B.Q4_0.gguf", "a-14B.Q4_0.gguf", "a-14B.Q5_0-00001-of-00002.gguf"});
  EXPECT_TRUE(Failed(PullTag(":Q4_0"), 1, "name one of 14B.Q4_0, 7B.Q4_0"));
  EXPECT_TRUE(Failed(PullTag(":Q5_0"), 1, "lacks the part a-14B.Q5_0-00002-of-00002.gguf"));
  Publish({kWeights, "../out-Q4_0.gguf"});
  EXPECT_TRUE(Failed(PullTag(":Q4_0"), 1, "no GGUF model"));
  EXPECT_TRUE(StartsOfDownloads().empty());
}

TEST_F(GgufHubTest, NoTagTakesTheDefaultTagOrTheOnlyModel) {
  ExpectGives("", "Tiny-1.5B-Q4_K_M.gguf");
  Publish(
      {"a-Q8_0-00001-of-00002.gguf", "a-Q8_0-00002-of-00002.gguf", "a-Q8_0.gguf", "mmproj.gguf"});
  ExpectGives("", "a-Q8_0.gguf");
  Publish({"Q8_0/model.gguf", "F16/model.gguf"});
  EXPECT_TRUE(Failed(PullTag(""), 1, "name one of F16/model, Q8_0/model"));
  ExpectGives(":f16", "F16/model.gguf");
}

TEST_F(GgufHubTest, NeverMistakesAnAuxiliaryFileForTheModel) {
  for (const char* auxiliary :
       {"X-imatrix.gguf", "X-BF16-imatrix.gguf", "X-Q8_0-imatrix.gguf", "imatrix_unsloth.gguf",
        "X.imatrix.gguf", "eagle3-X-Q8_0.gguf", "X-EAGLE3-Q8_0.gguf", "dflash-X-Q8_0.gguf",
        "dspark-X-Q8_0.gguf", "mtp-X-Q8_0.gguf", "X-mtp-Q8_0.gguf", "MTP/X-Q8_0.gguf",
        "X-mmproj-Q8_0.gguf"}) {
    SCOPED_TRACE(auxiliary);
    Publish({auxiliary, "X-Q8_0.gguf"});
    for (const char* tag : {"", ":Q8_0"}) ExpectGives(tag, "X-Q8_0.gguf");
  }
  Publish({"X-imatrix.gguf", "eagle3-X-Q4_K_M.gguf", "dflash-X-Q4_K_M.gguf"});
  EXPECT_TRUE(Failed(PullTag(":Q4_K_M"), 1, "no GGUF model"));
  // This one is a model that was quantised with such a matrix.
  Publish({"X-imatrix.gguf", "X-Q4_K_M-imatrix.gguf"});
  ExpectGives("", "X-Q4_K_M-imatrix.gguf");
}

TEST_F(GgufHubTest, AModelMayHaveMtpInItsNameIfThereIsNoOther) {
  Publish({"X-MTP-Q4_K_M.gguf", "X-MTP-Q8_0.gguf", "mtp-X-Q8_0.gguf", "mmproj-F32.gguf"});
  ExpectGives("", "X-MTP-Q4_K_M.gguf");
  ExpectGives(":Q8_0", "X-MTP-Q8_0.gguf");
  Publish({"mtp-X-Q8_0.gguf", "MTP/X-MTP-Q8_0.gguf"});
  EXPECT_TRUE(Failed(PullTag(":Q8_0"), 1, "no GGUF model"));
}

TEST_F(GgufHubTest, OfflineATagMeansWhatItMeansOnline) {
  const std::string first_part = "Q8_0/Tiny-1.5B-Q8_0-00001-of-00002.gguf";
  ExpectGives(":UD-Q4_K_M", "Tiny-1.5B-UD-Q4_K_M.gguf");
  ExpectGives(":Q8_0", first_part);
  mock_.hub().TakeRequests();
  // It gets as far as opening the cached file.
  EXPECT_TRUE(
      Failed(RunReprise({"inspect", "--backend", "cpu", "--model", "org/tiny:q8_0"}, variables_), 1,
             first_part + ": not a GGUF file"));
  variables_["HF_HUB_OFFLINE"] = "1";
  ExpectGives(":q8_0", first_part);
  for (const char* tag : {":Q4_K_M", ""}) EXPECT_TRUE(Failed(PullTag(tag), 1, "HF_HUB_OFFLINE"));
  fs::remove(Snapshot() / "Q8_0/Tiny-1.5B-Q8_0-00002-of-00002.gguf");
  EXPECT_TRUE(Failed(PullTag(":Q8_0"), 1, "not whole"));
  EXPECT_TRUE(mock_.hub().TakeRequests().empty());
}

TEST_F(GgufHubTest, UsesWhatAnotherProgramCached) {
  SaveFiles(Snapshot(), {*files_.find("Tiny-1.5B-BF16.gguf")});
  Save(Repo() / "refs/main", kCommit);
  variables_["HF_HUB_OFFLINE"] = "1";
  for (const char* tag : {":bf16", ""}) ExpectGives(tag, "Tiny-1.5B-BF16.gguf");
}

TEST_F(GgufHubTest, ADraftModuleThatAnotherProgramCachedIsNotTheModel) {
  Publish({"X-MTP-Q8_0.gguf", "X-Q8_0.gguf"});
  SaveFiles(Snapshot(), {*files_.find("X-MTP-Q8_0.gguf")});
  Save(Repo() / "refs/main", kCommit);
  // The files hold no model, so the error names the one that was picked.
  const Outcome outcome = RunReprise(
      {"inspect", "--backend", "cpu", "--model", Cat(MockHub::kRepo, ":Q8_0")}, variables_);
  EXPECT_TRUE(Failed(outcome, 1, "X-Q8_0.gguf"));
}

TEST_F(GgufHubTest, ALaterCommitKeepsTheOtherTagsCached) {
  ExpectGives(":BF16", "Tiny-1.5B-BF16.gguf");
  mock_.Publish(kLaterCommit, files_);
  ExpectGives(":Q4_K_M", "Tiny-1.5B-Q4_K_M.gguf", kLaterCommit);
  variables_["HF_HUB_OFFLINE"] = "1";
  ExpectGives(":BF16", "Tiny-1.5B-BF16.gguf", kLaterCommit);
}

TEST_F(GgufHubTest, ExplainsAListingThatFails) {
  EXPECT_TRUE(
      Failed(RunReprise({"pull", "org/tiny:Q8_0", "--revision", "v9"}, variables_), 1, "v9"));
  for (const char* body : {"<html>", "[]", R"({"sha": "../out", "siblings": []})"}) {
    mock_.Intercept([=](auto&, MockResponse& response) { response = {.body = body}; });
    EXPECT_TRUE(Failed(PullTag(":Q8_0"), 1, "check HF_ENDPOINT"));
  }
  mock_.Intercept([](auto&, MockResponse& response) { response = {.status = 401}; });
  EXPECT_TRUE(Failed(PullTag(":Q8_0"), 1, "set HF_TOKEN"));
}

TEST(ModelNameTest, IsTheHubNameWithItsTagOrTheFilesName) {
  EXPECT_EQ(ShortModelName("org/tiny:Q4_K_M"), "org/tiny:Q4_K_M");
  EXPECT_EQ(ShortModelName("/models/tiny-Q4_K_M.gguf"), "tiny-Q4_K_M.gguf");
}

TEST(HubHomeTest, WithoutHomeTheCacheIsUnderTheUsersOwnFolder) {
  const Outcome home = Process({"env", "-u", "HOME", "bash", "-c", "printf %s ~"}).Wait();
  const Outcome outcome =
      Process(Join({"env", "-u", "HOME"}, Reprise({"pull", "org/never-pulled"}))).Wait();
  const auto cache = std::filesystem::path(home.out) / ".cache/huggingface/hub";
  EXPECT_TRUE(Failed(outcome, 1, Cat(" in ", cache.string(), ",")));
}

}  // namespace
}  // namespace reprise
