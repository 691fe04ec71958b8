// Turns a call's XML parameters (engine/constraint/schema/xml_compiler.h) into a JSON object, as
// they are written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "engine/constraint/matcher.h"

namespace reprise {

class XmlArguments {
 public:
  // `matcher` has the grammar that the parameters follow, and gives their types.
  XmlArguments(Matcher matcher, std::string tool)
      : matcher_(std::move(matcher)), tool_(std::move(tool)) {}

  // Appends to `json` what `byte` settles. Returns whether `byte` ends the arguments.
  bool Add(char byte, std::string& json);

  // The bytes that are not settled yet.
  size_t kept_bytes() const { return pending_.size() + undecided_.size(); }

 private:
  // What is being read: a tag between values, or a value. A value is kUndecided while it may still
  // be a number, a Boolean or null.
  enum class Part { kTag, kUndecided, kString, kContainer };

  bool ReadTag(std::string& json);
  void AddToValue(char byte, std::string& json);
  void EndValue(std::string& json);
  // Decides that the value is a string, which starts with undecided_.
  void BeginString(std::string& json);

  Matcher matcher_;
  std::string tool_;
  Part part_ = Part::kTag;
  bool has_members_ = false;
  uint8_t types_ = 0;            // The set of constraint::Type that the parameter allows.
  std::string pending_;          // The tag so far, or what may be the start of a closing tag.
  bool at_value_start_ = false;  // The line break before the value is still to be dropped.
  std::string undecided_;
};

}  // namespace reprise
