// How a model writes its calls of tools, as its chat template shows.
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

// A call is `open`, a JSON object and `close`, with blanks between them. The object has the tool's
// name and then its arguments. A mark may be an added token or be spelled out.
struct ToolFormat {
  std::string_view open;
  std::string_view close;
  std::string_view arguments_key;
  std::string_view separator;  // One character that may follow a call, or none.
  bool bare = false;           // `open` may be left out.
  bool several_calls = false;  // The template takes back an answer that has more than one.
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

// In the thinking block, the mark that opens a call does so only before one of these, and then
// ends the thinking. Before anything else, the model is only talking about the mark.
inline constexpr std::array<std::string_view, 3> kCallCues = {"\n", "{", " {"};

// A call begins where one of these does. They are sorted, and none is the start of another.
std::vector<std::string> CallOpenings(const ToolFormat& format, std::span<const Tool> tools);

// Has the template render a call, and looks for it in each known format. FAILED_PRECONDITION says
// why the model cannot use tools.
absl::StatusOr<ToolFormat> LearnToolFormat(const ChatTemplate& chat_template);

std::string WithoutBlanks(std::string_view text);

}  // namespace reprise
