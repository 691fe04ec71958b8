// Python's jsonschema, as the judge of answers.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tests/constraint/samples.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace reprise {

class ValidatorTest : public testing::Test {
 protected:
  using Documents = std::vector<std::pair<std::string, std::string>>;  // Each after its schema.

  void SetUp() override {
    static const int status = Shell("python3 -c 'import jsonschema, rfc3339_validator'").status;
    if (status != 0) {
      GTEST_SKIP() << "needs a python3 with jsonschema and its format extras on PATH; "
                      "scripts/test installs one";
    }
  }

  static void ExpectValidity(const Documents& documents, bool valid) {
    const TempFolder folder;
    Save(folder.path() / "documents.json", ToJson(documents));
    const Outcome outcome = Process({"python3", SourcePath("tests/constraint/validate.py"),
                                     folder.path() / "documents.json"})
                                .Wait();
    const std::vector<std::string> verdicts = Lines(outcome.out);
    ASSERT_EQ(verdicts.size(), documents.size()) << outcome.err;
    for (size_t i = 0; i < verdicts.size(); ++i) {
      EXPECT_EQ(verdicts[i] == "ok", valid) << verdicts[i] << "\n"
                                            << documents[i].first << "\n"
                                            << documents[i].second;
    }
  }
};

}  // namespace reprise
