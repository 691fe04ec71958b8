// Assertions on absl::Status and absl::StatusOr. They need no gmock, which is slow to compile.
#pragma once

#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "gtest/gtest.h"

#define EXPECT_OK(...) EXPECT_TRUE(::reprise::IsOk(__VA_ARGS__))
#define ASSERT_OK(...) ASSERT_TRUE(::reprise::IsOk(__VA_ARGS__))

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN(target, ...)               \
  auto REPRISE_JOIN(result_, __LINE__) = (__VA_ARGS__); \
  ASSERT_OK(REPRISE_JOIN(result_, __LINE__));           \
  target = *std::move(REPRISE_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace reprise {

inline testing::AssertionResult IsOk(const absl::Status& status) {
  return status.ok() ? testing::AssertionSuccess() : testing::AssertionFailure() << status;
}

template <typename T>
testing::AssertionResult IsOk(const absl::StatusOr<T>& result) {
  return IsOk(result.status());
}

// EXPECT_TRUE(FailsWith(Load(path), absl::StatusCode::kNotFound, "config.json"));
inline testing::AssertionResult FailsWith(const absl::Status& status, absl::StatusCode code,
                                          std::string_view part_of_message) {
  if (status.code() == code && Cat(status.message()).find(part_of_message) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "expected " << code << " with \"" << part_of_message << "\", found " << status;
}

template <typename T>
testing::AssertionResult FailsWith(const absl::StatusOr<T>& result, absl::StatusCode code,
                                   std::string_view part_of_message) {
  return FailsWith(result.status(), code, part_of_message);
}

}  // namespace reprise
