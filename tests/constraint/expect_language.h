// Expectations on a schema's language (the texts that its grammar accepts), and on the error with
// which a schema is refused.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "tests/constraint/example_schemas.h"
#include "tests/support/status_matchers.h"

namespace reprise {

using Texts = std::vector<std::string>;

inline absl::StatusOr<std::shared_ptr<const Grammar>> CompileDocument(const std::string& schema) {
  GrammarBuilder builder;
  ASSIGN_OR_RETURN(const Rule rule, DocumentRule(builder, schema));
  return std::move(builder).Build(rule);
}

inline void ExpectLanguage(const std::string& schema, const Texts& accepted, const Texts& refused) {
  ASSERT_OK_AND_ASSIGN(const auto grammar, CompileDocument(schema));
  for (const std::string& text : accepted) EXPECT_TRUE(Matches(*grammar, text)) << schema << text;
  for (const std::string& text : refused) EXPECT_FALSE(Matches(*grammar, text)) << schema << text;
}

inline void ExpectRefusal(const std::string& schema, std::string_view message) {
  EXPECT_TRUE(FailsWith(CompileDocument(schema), absl::StatusCode::kInvalidArgument, message))
      << schema.substr(0, 200);
}

// `count` copies of `piece`, joined by `between`. In each, <i> becomes its index, and <i+1> the
// next.
inline std::string Repeated(int count, const std::string& piece, std::string_view between = "") {
  std::string text;
  for (int i = 0; i < count; ++i) {
    text += Cat(i > 0 ? between : "",
                absl::StrReplaceAll(piece, {{"<i>", Cat(i)}, {"<i+1>", Cat(i + 1)}}));
  }
  return text;
}

}  // namespace reprise
