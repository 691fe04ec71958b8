// The values that a template computes with. They behave as Python's do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/limits.h"
#include "engine/tokenizer/marked_text.h"

namespace reprise::jinja {

class Value;
struct Builtin;
struct Macro;

struct Undefined {};
struct None {};
// An integer from a request's JSON that does not fit in 64 bits. It can be printed, but not
// computed with.
struct LongInteger {
  std::string digits;
};
using List = std::vector<Value>;                    // Also holds tuples: see Value::IsTuple.
using Dict = std::vector<std::pair<Value, Value>>;  // In the order of insertion.
using Variables = std::map<std::string, Value, std::less<>>;
// Jinja's namespace(), the only mutable value. The evaluator owns its variables, so a reference
// cycle cannot leak.
struct Namespace {
  Variables* variables;
};
// The variable `loop`.
struct Loop {
  std::shared_ptr<const List> items;
  int64_t index;
};

// Cheap to copy: text and containers are shared and immutable.
class Value {
 public:
  Value() = default;
  explicit Value(None none) : data_(none) {}
  explicit Value(bool flag) : data_(flag) {}
  explicit Value(int64_t integer) : data_(integer) {}
  explicit Value(double number) : data_(number) {}
  explicit Value(const char* trusted) : Value(MarkedText(trusted)) {}
  explicit Value(std::string_view trusted) : Value(MarkedText(trusted)) {}
  explicit Value(LongInteger integer);
  explicit Value(MarkedText text);
  explicit Value(List list);
  explicit Value(Dict dict);
  explicit Value(Namespace space) : data_(space) {}
  explicit Value(const Builtin* function) : data_(function) {}
  explicit Value(const Macro* macro) : data_(macro) {}
  // The variable `loop` while element `index` of `list` is visited.
  Value(const Value& list, int64_t index);

  static Value Tuple(List list);

  // Null if the value is not a T.
  template <typename T>
  const T* As() const {
    if constexpr (std::is_trivially_copyable_v<T> || std::is_same_v<T, Loop>) {
      return std::get_if<T>(&data_);
    } else {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared != nullptr ? shared->get() : nullptr;
    }
  }
  template <typename T>
  bool Is() const {
    return As<T>() != nullptr;
  }
  // An argument that is left out or none.
  bool IsAbsent() const { return Is<Undefined>() || Is<None>(); }
  bool IsInteger() const { return Is<int64_t>() || Is<bool>(); }
  bool IsNumber() const { return IsInteger() || Is<double>(); }
  bool IsTuple() const { return is_tuple_; }
  bool IsTrue() const;

  // Text, Integer and Number fail on a value of another type.
  absl::StatusOr<const MarkedText*> Text() const;
  absl::StatusOr<int64_t> Integer() const;
  absl::StatusOr<double> Number() const;

  // For error messages, with an article: "a string".
  std::string_view TypeName() const;
  // The value's approximate size, as limits.h defines it.
  size_t cost() const { return cost_; }
  absl::Status CheckLimits() const;

  friend bool operator==(const Value& a, const Value& b);

 private:
  // Adds a nested value to cost_ and depth_.
  void AccountFor(const Value& element);

  std::variant<Undefined, None, bool, int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Namespace, Loop,
               const Builtin*, const Macro*, std::shared_ptr<const LongInteger>>
      data_;
  size_t cost_ = 0;
  int depth_ = 0;
  bool is_tuple_ = false;
};

// What a `for` visits: a list's elements, a dict's keys, a string's characters.
absl::StatusOr<List> Elements(const Value& value);

}  // namespace reprise::jinja
