// The fixture of the tests that have Python's jsonschema judge documents.
#pragma once

#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/constraint/jsonschema.h"
#include "tests/support/status_matchers.h"

namespace reprise {

// Skips the test where jsonschema is missing. The name of a derived suite must contain
// "Jsonschema", which keeps it out of `scripts/test --quick`.
class JsonschemaTestBase : public testing::Test {
 protected:
  void SetUp() override {
    const absl::Status installed = CheckJsonschemaIsInstalled();
    if (!installed.ok()) GTEST_SKIP() << installed.message();
  }

  // Expects every document to be valid for its schema, or every one to be invalid.
  static void ExpectValidity(const Documents& documents, bool valid) {
    ASSERT_OK_AND_ASSIGN(const std::vector<std::string> verdicts, JsonschemaVerdicts(documents));
    for (size_t i = 0; i < verdicts.size(); ++i) {
      EXPECT_EQ(verdicts[i] == "ok", valid) << verdicts[i] << "\n"
                                            << documents[i].first << "\n"
                                            << documents[i].second;
    }
  }
};

}  // namespace reprise
