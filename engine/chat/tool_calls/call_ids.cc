#include "engine/chat/tool_calls/call_ids.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "kernels/sampling.h"

namespace reprise {
namespace {

void AddToDigest(std::string_view text, uint64_t& digest) {
  for (const unsigned char byte : text) digest = MixBits(digest ^ byte);
  digest = MixBits(digest ^ 0x100);  // Ends the text with a value that no byte has.
}

std::string ShortId(uint64_t bits) {
  constexpr std::string_view kDigits =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::string id;
  for (; id.size() < kShortIdLength; bits /= kDigits.size()) id += kDigits[bits % kDigits.size()];
  return id;
}

}  // namespace

uint64_t ConversationDigest(std::span<const ChatMessage> messages) {
  uint64_t digest = 0;
  for (const ChatMessage& message : messages) {
    for (const auto* text : {&message.content, &message.tool_call_id}) AddToDigest(*text, digest);
    for (const ToolCall& call : message.tool_calls) {
      for (const auto* text : {&call.id, &call.name, &call.arguments}) AddToDigest(*text, digest);
    }
  }
  return digest;
}

std::string MakeCallId(const ToolFormat& format, uint64_t number) {
  const uint64_t bits = MixBits(number);
  return format.short_ids ? ShortId(bits) : absl::StrFormat("call_%016x", bits);
}

std::string AsShortId(std::string_view id) {
  if (id.size() == kShortIdLength && std::ranges::all_of(id, absl::ascii_isalnum)) {
    return std::string(id);
  }
  uint64_t digest = 0;
  AddToDigest(id, digest);
  return ShortId(digest);
}

}  // namespace reprise
