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

// A string from a file, made fit for a one-line message.
std::string Quoted(const std::string& text);

// A setting that Reprise lacks, and the number with which it changes nothing.
struct LackedSetting {
  const char* key;
  double neutral = 0;
};

// Reads the fields of a JSON object with their types and ranges checked. The first fault goes to
// `status` and reading carries on with a value in range, so that a caller checks once, at the end.
// A null counts as absent, and an absent field with no fallback is a fault.
class JsonFields {
 public:
  template <typename T>
  struct Range {
    T least, most;
  };

  // Both must outlive this. `prefix` goes before each key in messages.
  JsonFields(const nlohmann::json& object, absl::Status& status, std::string prefix = "");

  bool Has(const std::string& key) const;
  // For the few fields whose null differs from their absence.
  bool IsNull(const std::string& key) const;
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
  // These three are empty when absent. A lone value counts as a list of one.
  std::vector<int64_t> Integers(const std::string& key, Range<int64_t> range);
  std::vector<std::string> Strings(const std::string& key);
  JsonFields Object(const std::string& key);

  // A fault in the field, unless `holds`.
  void Expect(bool holds, const std::string& key, std::string_view expected);
  // A fault if any of these is in use.
  void Refuse(std::span<const LackedSetting> settings);
  // A line for the log that names these sampling defaults, if in use. Empty if none is.
  std::string IgnoredDefaultsWarning(std::span<const LackedSetting> settings) const;

 private:
  const nlohmann::json& Get(const std::string& key) const;
  // Whether the field is there, and is neither false, an empty list nor its neutral number.
  bool IsInUse(const LackedSetting& setting) const;
  std::vector<const nlohmann::json*> Items(const std::string& key) const;
  int64_t ToInteger(const std::string& key, const nlohmann::json& value, Range<int64_t> range);
  std::string ToString(const std::string& key, const nlohmann::json& value);
  void Fail(const std::string& key, std::string_view expected, const nlohmann::json& found);

  const nlohmann::json& object_;
  absl::Status& status_;
  std::string prefix_;
};

}  // namespace reprise
