// Helpers that make and propagate absl::Status, and Cat, which builds the messages.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

#define RETURN_IF_ERROR(expression)                                                           \
  do {                                                                                        \
    if (absl::Status reprise_error = (expression); !reprise_error.ok()) return reprise_error; \
  } while (false)

#define REPRISE_JOIN_TOKENS(a, b) a##b
#define REPRISE_JOIN(a, b) REPRISE_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, ...)                                                         \
  auto REPRISE_JOIN(result_, __LINE__) = (__VA_ARGS__);                                       \
  if (!REPRISE_JOIN(result_, __LINE__).ok()) return REPRISE_JOIN(result_, __LINE__).status(); \
  target = *std::move(REPRISE_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace reprise {
namespace internal {

// Debian builds Abseil with its own string_view type, and StrCat does not take the standard one.
inline absl::string_view Piece(std::string_view text) { return {text.data(), text.size()}; }
template <typename T>
const T& Piece(const T& value) {
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): Cat uses it at once.
}

}  // namespace internal

// absl::StrCat that also takes std::string_view.
template <typename... Pieces>
std::string Cat(const Pieces&... pieces) {
  return absl::StrCat(internal::Piece(pieces)...);
}

template <typename... Pieces>
absl::Status InvalidArgument(const Pieces&... pieces) {
  return absl::InvalidArgumentError(Cat(pieces...));
}

// The same status, with "context: " before its message.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), Cat(context, ": ", status.message())};
}

}  // namespace reprise
