// How a model writes tool calls. It is learned from the model's chat template.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/prompt.h"

namespace reprise {

class ChatTemplate;

// A call is the mark `open`, a JSON object and the mark `close`, with optional white space between
// them. The object has the tool's name and then its arguments. A mark may be an added token, or be
// spelled with ordinary tokens.
struct ToolFormat {
  std::string_view open;
  std::string_view close;
  std::string_view arguments_key;
  std::string_view separator;  // One character that may follow a call, or none.
  bool bare = false;           // `open` may be left out.
  bool several_calls = false;  // The template can render a message with several calls.
  bool open_is_token = false;  // The vocabulary has `open` as one token.
};

// The ways in which models begin the object, up to the tool's name.
inline constexpr std::array<std::string_view, 8> kCallHeads = {
    R"({"name": ")",
    R"({"name":")",
    R"({ "name": ")",
    "{\n  \"name\": \"",
    "{\n    \"name\": \"",
    R"({"type": "function", "name": ")",
    R"({"type":"function","name":")",
    "{\n    \"type\": \"function\",\n    \"name\": \""};

// Inside the thinking block, the opening mark starts a call, and ends the thinking, only if one of
// these follows it. Otherwise the model is only mentioning the mark.
inline constexpr std::array<std::string_view, 3> kCallCues = {"\n", "{", " {"};

// The texts that start a call: the opening mark and, in a bare format, the start of the object
// through each tool's name. They are sorted, and none is a prefix of another.
std::vector<std::string> CallOpenings(const ToolFormat& format, std::span<const Tool> tools);

// Has the template render a call, and looks for it in each known format. FAILED_PRECONDITION says
// why the model cannot use tools.
absl::StatusOr<ToolFormat> LearnToolFormat(const ChatTemplate& chat_template);

std::string WithoutWhiteSpace(std::string_view text);

}  // namespace reprise
