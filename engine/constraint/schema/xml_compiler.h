// Compiles the object of a tool's arguments as XML parameters, the way Qwen3-Coder writes them:
//
//   <parameter=NAME>
//   VALUE
//   </parameter>
//   </function>
//
// A string is written without quotes, and any other value as JSON or as Python's True, False or
// None. So only the schema tells the string 12 from the number. Where it allows both, such a text
// is the number: no string looks like another value that its parameter allows. A numeral with a
// point or an exponent does not look like an integer.
//
// Only declared properties are written, in any order.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint/grammar.h"
#include "engine/constraint/schema/json_compiler.h"

namespace reprise::constraint {

inline constexpr std::string_view kParameterOpen = "<parameter=";
inline constexpr std::string_view kParameterClose = "\n</parameter>\n";
inline constexpr std::string_view kFunctionClose = "</function>";

// A value that has two spellings.
struct XmlConstant {
  Type type;
  const char* json;
  const char* python;
};
inline constexpr std::array kXmlConstants = {XmlConstant{kNullType, "null", "None"},
                                             XmlConstant{kFalseType, "false", "False"},
                                             XmlConstant{kTrueType, "true", "True"}};

class XmlCompiler {
 public:
  XmlCompiler(Grammar& grammar, JsonCompiler& json) : grammar_(grammar), json_(json) {}

  // `object` is from `json`, and allows only objects. The result reads the parameters and
  // kFunctionClose. The grammar gets the parameters' types under the name `tool`.
  absl::StatusOr<const CompiledValue*> Compile(const CompiledValue& object,
                                               const std::string& tool);

 private:
  // The set of Type that `value` allows.
  uint8_t TypesOf(const CompiledValue& value) const;
  NodeId Body(const ObjectLayout& object, const Grammar::ParameterTypes& types);
  // What follows a parameter's name, up to the end of kParameterClose.
  NodeId AfterName(const CompiledValue& value, uint8_t types, NodeId next);
  // The unquoted form of `string`, for a parameter that allows `types`.
  const Lexeme* Unquoted(const Lexeme* string, uint8_t types);
  NodeId Tag(std::string_view text, NodeId next);

  Grammar& grammar_;
  JsonCompiler& json_;
  std::deque<CompiledValue> results_;
  std::map<std::pair<const Lexeme*, uint8_t>, const Lexeme*> unquoted_;
  std::map<std::string, const Lexeme*> tags_;
};

}  // namespace reprise::constraint
