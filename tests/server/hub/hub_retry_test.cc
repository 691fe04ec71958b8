// Downloads that meet transient errors. They run in this process, so the waits between retries are
// recorded and not slept.

#include "absl/time/clock.h"
#include "server/hub/hub.h"
#include "tests/server/hub/hub_fixture.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr auto kUnavailable = absl::StatusCode::kUnavailable;
using Waits = std::vector<int>;

class HubRetryTest : public HubTest {
 protected:
  absl::StatusOr<std::filesystem::path> PullInProcess(const std::string& tag = "") {
    waits_.clear();
    std::filesystem::remove_all(home_.path() / "hub");
    return PullModel({.endpoint = endpoint_,
                      .cache = home_.path() / "hub",
                      .wait = [&](std::chrono::seconds wait) { waits_.push_back(wait.count()); }},
                     MockHub::kRepo + tag, "main");
  }

  void ExpectPullsAfter(const Waits& waits) {
    ASSERT_OK(PullInProcess());
    EXPECT_TRUE(Contents(Snapshot() / kWeights) == files_[kWeights]);
    EXPECT_EQ(waits_, waits);
  }

  // The first `count` requests for which `applies` holds get `failure`.
  void FailFirst(int count, const MockResponse& failure,
                 bool (*applies)(const MockRequest&) = nullptr) {
    mock_.Intercept([=](const MockRequest& request, MockResponse& response) mutable {
      if ((applies == nullptr || applies(request)) && count-- > 0) response = failure;
    });
  }

  std::string endpoint_ = mock_.hub().url();
  Waits waits_;
};

TEST_F(HubRetryTest, SurvivesOneErrorAtAnyRequest) {
  ExpectPullsAfter({});
  const size_t requests = mock_.hub().TakeRequests().size() + mock_.storage().TakeRequests().size();
  ASSERT_GT(requests, 10);
  for (const int status : {503, 0}) {
    for (size_t failing = 0; failing < requests; ++failing) {
      SCOPED_TRACE(Cat(status, " for request ", failing));
      mock_.Intercept([=, next = size_t{0}](auto&, MockResponse& response) mutable {
        if (next++ == failing) response = {.status = status};
      });
      ASSERT_OK(PullInProcess());
      EXPECT_TRUE(Contents(Snapshot() / kWeights) == files_[kWeights]);
      EXPECT_LE(waits_.size(), 1);
    }
  }
}

TEST_F(HubRetryTest, WaitsLongerEachTimeAndThenGivesUp) {
  FailFirst(5, {.status = 502});
  ExpectPullsAfter({1, 2, 4, 8, 8});
  FailFirst(6, {.status = 503});
  EXPECT_TRUE(FailsWith(PullInProcess(), kUnavailable, "answered 503; try again later"));
  EXPECT_EQ(waits_, (Waits{1, 2, 4, 8, 8}));
}

TEST_F(HubRetryTest, WaitsAsLongAsTheHubAsks) {
  FailFirst(1, {.status = 429, .headers = {{"Retry-After", "42"}}});
  ExpectPullsAfter({42});
  FailFirst(1, {.status = 503, .headers = {{"Retry-After", "43"}}}, GetsWeights);
  ExpectPullsAfter({43});
  FailFirst(1, {.status = 429, .headers = {{"RateLimit", R"("resolvers";r=0;t=55)"}}});
  ExpectPullsAfter({55});
  for (const char* useless : {"0", "soon", "-5", "Wed, 21 Oct 2015 07:28:00 GMT"}) {
    FailFirst(1, {.status = 429, .headers = {{"Retry-After", useless}}});
    ExpectPullsAfter({1});
  }
}

TEST_F(HubRetryTest, WaitsUntilTheDateThatTheHubNames) {
  const int64_t start = absl::ToUnixSeconds(absl::Now());
  const std::string date = absl::FormatTime(
      "%a, %d %b %Y %H:%M:%S GMT", absl::FromUnixSeconds(start + 500), absl::UTCTimeZone());
  FailFirst(1, {.status = 503, .headers = {{"Retry-After", date}}});
  ASSERT_OK(PullInProcess());
  ASSERT_EQ(waits_.size(), 1);
  const int64_t elapsed = absl::ToUnixSeconds(absl::Now()) - start;
  EXPECT_NEAR(waits_[0], 500, elapsed + 1);
}

TEST_F(HubRetryTest, WaitsTenMinutesAtMost) {
  FailFirst(1, {.status = 429, .headers = {{"Retry-After", "3600"}}});
  EXPECT_TRUE(FailsWith(PullInProcess(), kUnavailable, "answered 429; try again in 3600 s"));
  EXPECT_EQ(waits_, Waits());
  FailFirst(3, {.status = 429, .headers = {{"Retry-After", "250"}}});
  EXPECT_TRUE(FailsWith(PullInProcess(), kUnavailable, "try again in 250 s"));
  EXPECT_EQ(waits_, (Waits{250, 250}));
}

TEST_F(HubRetryTest, RetriesReconnectsThatBringNoBytesAndResetsTheBackoffAfterProgress) {
  mock_.Intercept([next = 0](const MockRequest& request, MockResponse& response) mutable {
    if (GetsWeights(request) && next < 10) response.send_only = next++ % 5 == 0 ? 1000 : 0;
  });
  ExpectPullsAfter({1, 2, 4, 8, 1, 2, 4, 8});
  EXPECT_EQ(StartsOfDownloads().back(), 2000);
}

TEST_F(HubRetryTest, GivesUpOnATransferThatGetsNoFurther) {
  mock_.Intercept([](const MockRequest& request, MockResponse& response) {
    if (GetsWeights(request)) response.send_only = request.range_start == 0 ? 1000 : 0;
  });
  EXPECT_TRUE(FailsWith(PullInProcess(), kUnavailable,
                        "model.safetensors: the download broke off at byte 1000"));
  ExpectNoWeights();
  EXPECT_EQ(Contents(PartialWeightsFile()).size(), 1000);

  // This server ignores the range, and breaks off after 1000 and 500 bytes in turn.
  mock_.Intercept([&, next = 0](const MockRequest& request, MockResponse& response) mutable {
    if (!GetsWeights(request)) return;
    response = {.body = files_.at(kWeights), .send_only = next++ % 2 == 0 ? 1000U : 500U};
  });
  EXPECT_TRUE(FailsWith(PullInProcess(), kUnavailable, "broke off at byte 1000"));
}

TEST_F(HubRetryTest, RetriesAListingFromItsStart) {
  mock_.Publish(kCommit, {{"a-Q8_0.gguf", "weights"}});
  FailFirst(1, {.status = 429});
  EXPECT_OK(PullInProcess(":Q8_0"));
  FailFirst(1, {.body = R"({"sha": "cut short"})", .send_only = 10});
  EXPECT_OK(PullInProcess(":Q8_0"));
  EXPECT_EQ(waits_, Waits{1});
}

TEST_F(HubRetryTest, RetriesNeitherARefusalNorAHubThatIsNotThere) {
  FailFirst(1, {.status = 403});
  EXPECT_TRUE(FailsWith(PullInProcess(), absl::StatusCode::kPermissionDenied, "answered 403"));
  EXPECT_EQ(waits_, Waits());
  const LoopbackPort closed;
  endpoint_ = "http://" + closed.address();
  EXPECT_TRUE(FailsWith(PullInProcess(), kUnavailable, "cannot reach"));
  EXPECT_EQ(waits_, Waits());
}

TEST_F(HubRetryTest, RetriesStorageThatRefusesAConnection) {
  const LoopbackPort closed;
  mock_.Intercept([&, count = 2](const MockRequest& request, MockResponse& response) mutable {
    if (request.method != "GET" || response.status != 302 || count-- <= 0) return;
    response.headers["Location"] = "http://" + closed.address();
  });
  ExpectPullsAfter({1, 2});
}

}  // namespace
}  // namespace reprise
