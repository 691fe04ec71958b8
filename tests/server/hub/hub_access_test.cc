// Tokens and certificate authorities, from the variables that huggingface_hub reads.

#include <set>

#include "tests/server/hub/hub_fixture.h"

namespace reprise {
namespace {

using Tokens = std::set<std::string>;

class HubAccessTest : public HubTest {
 protected:
  Tokens TokensSentByAPull() {
    ExpectPulled(Pull());
    Tokens tokens;
    for (const MockRequest& request : mock_.hub().TakeRequests()) {
      tokens.insert(request.authorization);
    }
    return tokens;
  }
};

TEST_F(HubAccessTest, FindsTheTokenWherePythonDoes) {
  Save(home_.path() / "token", "hf_home\n");
  EXPECT_EQ(TokensSentByAPull(), Tokens{"Bearer hf_home"});
  Save(home_.path() / "other place", "\xEF\xBB\xBFhf_path\r\n");
  variables_["HF_TOKEN_PATH"] = home_.path() / "other place";
  EXPECT_EQ(TokensSentByAPull(), Tokens{"Bearer hf_path"});
  variables_["HUGGING_FACE_HUB_TOKEN"] = "hf_older";
  EXPECT_EQ(TokensSentByAPull(), Tokens{"Bearer hf_older"});
  variables_["HF_TOKEN"] = "hf_given";
  EXPECT_EQ(TokensSentByAPull(), Tokens{"Bearer hf_given"});
  variables_["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1";
  EXPECT_EQ(TokensSentByAPull(), Tokens{""});
}

TEST_F(HubAccessTest, AStaleTokenDoesNotStopAPublicModel) {
  const std::string saved = home_.path() / "token";
  Save(saved, "hf_stale\n");
  mock_.Intercept([](const MockRequest& request, MockResponse& response) {
    if (!request.authorization.empty()) response = {.status = 401};
  });
  const Outcome outcome = Pull();
  ExpectPulled(outcome);
  EXPECT_TRUE(Has(outcome.err, "refused the token in " + saved));
  EXPECT_FALSE(Has(outcome.err, "hf_stale"));
  const auto has_token = [](const MockRequest& request) { return !request.authorization.empty(); };
  EXPECT_EQ(std::ranges::count_if(mock_.hub().TakeRequests(), has_token), 1);

  mock_.Intercept([](auto&, MockResponse& response) { response = {.status = 401}; });
  EXPECT_TRUE(Failed(Pull(), 1, Cat("that the token in ", saved, " is valid")));
}

TEST_F(HubAccessTest, ADamagedTokenStopsNeitherAPublicNorACachedModel) {
  Save(home_.path() / "token", "\xFF\xFEh");
  EXPECT_EQ(TokensSentByAPull(), Tokens{""});
  variables_["HF_TOKEN"] = "two words";
  EXPECT_EQ(Generate().status, 0);
}

TEST_F(HubAccessTest, TrustsTheAuthoritiesThatTheEnvironmentNames) {
  const TempFolder keys;
  const Outcome made = Shell(
      Cat("cd '", keys.path().string(), "' && mkdir trusted && for name in hub other; do ",
          "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -x509 -subj /CN=$name ",
          "-addext subjectAltName=IP:127.0.0.1 -keyout $name.key -out $name.pem; done && ",
          "cat hub.pem hub.key >identity && cp hub.pem trusted && openssl rehash trusted"));
  ASSERT_EQ(made.status, 0) << made.err;
  MockHub secure(keys.path() / "identity");
  secure.Publish(kCommit, files_);
  variables_["HF_ENDPOINT"] = secure.hub().url();
  const auto pull_with = [&](const Variables& files) {
    Variables variables = variables_;
    for (const auto& [name, file] : files) variables[name] = keys.path() / file;
    return RunReprise({"pull", MockHub::kRepo}, variables);
  };

  EXPECT_TRUE(Failed(pull_with({}), 1, "SSL_CERT_FILE"));
  EXPECT_TRUE(Failed(pull_with({{"SSL_CERT_FILE", "missing.pem"}}), 1, "missing.pem"));
  EXPECT_TRUE(Failed(pull_with({{"SSL_CERT_FILE", "other.pem"}, {"CURL_CA_BUNDLE", "hub.pem"}}), 1,
                     "certificate"));
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    ExpectPulled(pull_with({{name, "hub.pem"}}));
  }
  ExpectPulled(pull_with({{"SSL_CERT_DIR", "trusted"}}));
}

}  // namespace
}  // namespace reprise
