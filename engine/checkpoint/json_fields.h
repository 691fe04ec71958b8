// Checked reading of a JSON object's fields, with error messages that name the key. GGUF metadata
// is converted to JSON and read the same way.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "nlohmann/json_fwd.hpp"

namespace reprise {

// Quotes, escapes and shortens a string from a file, for use in a one-line message.
std::string Quoted(const std::string& text);

// A setting that Reprise does not implement.
struct UnsupportedSetting {
  const char* key;
  double neutral = 0;  // The number at which the setting has no effect, and so is accepted.
};

// Reads the fields of a JSON object with their types and ranges checked. The first error is
// stored in `status`, and reading continues with a value in range, so a caller checks only once, at
// the end. A null counts as absent, and an absent field with no fallback is an error.
class JsonFields {
 public:
  template <typename T>
  struct Range {
    T min, max;
  };

  // `object` and `status` must outlive the JsonFields. `prefix` goes before each key in messages.
  JsonFields(const nlohmann::json& object, absl::Status& status, std::string prefix = "");

  bool Has(const std::string& key) const;
  // Whether the key is present and null, for the few fields where that differs from being absent.
  bool IsNull(const std::string& key) const;
  bool IsString(const std::string& key) const;
  std::vector<std::string> Keys() const;

  bool Bool(const std::string& key, bool fallback);
  int64_t Integer(const std::string& key, Range<int64_t> range,
                  std::optional<int64_t> fallback = std::nullopt);
  double Number(const std::string& key, Range<double> range,
                std::optional<double> fallback = std::nullopt);
  std::string String(const std::string& key,
                     const std::optional<std::string>& fallback = std::nullopt);
  // One of `choices`, of which the first is the fallback.
  std::string Choice(const std::string& key, const std::vector<std::string>& choices);
  // Integers, Strings and Object are empty if the field is absent. For Integers and Strings, a
  // single value counts as a list of one.
  std::vector<int64_t> Integers(const std::string& key, Range<int64_t> range);
  std::vector<std::string> Strings(const std::string& key);
  JsonFields Object(const std::string& key);

  // Unless `holds`, records the error "KEY: expected EXPECTED, found VALUE".
  void Expect(bool holds, const std::string& key, std::string_view expected);
  // Records an error if the object uses `setting`.
  void Refuse(const UnsupportedSetting& setting);
  // A log line that names the sampling defaults among `settings` that are in use. Empty if none is.
  std::string IgnoredDefaultsWarning(std::span<const UnsupportedSetting> settings) const;

 private:
  const nlohmann::json& Get(const std::string& key) const;
  // Whether the field is there, and is neither false, an empty list nor its neutral number.
  bool IsInUse(const UnsupportedSetting& setting) const;
  std::vector<const nlohmann::json*> Items(const std::string& key) const;
  int64_t ToInteger(const std::string& key, const nlohmann::json& value, Range<int64_t> range);
  std::string ToString(const std::string& key, const nlohmann::json& value);
  void Fail(const std::string& key, std::string_view expected, const nlohmann::json& found);

  const nlohmann::json& object_;
  absl::Status& status_;
  std::string prefix_;
};

}  // namespace reprise
