// Text that remembers which of its bytes came from a request.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace reprise {

// Trusted text is a chat template's own text, or a raw prompt. The name of an added token becomes
// that token only in trusted text, so a message cannot end its own turn or speak for another role.
enum class Origin : char { kTrusted, kRequest };

// A UTF-8 string with an Origin for each byte. Callers keep it valid UTF-8.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string_view text, Origin origin = Origin::kTrusted) {
    Append(text, origin);
  }

  void Append(std::string_view text, Origin origin = Origin::kTrusted) {
    text_ += text;
    origins_.append(text.size(), static_cast<char>(origin));
  }
  // Appends bytes [begin, end) of `other`.
  void Append(const MarkedText& other, size_t begin = 0, size_t end = std::string::npos) {
    text_.append(other.text_, begin, end - begin);
    origins_.append(other.origins_, begin, end - begin);
  }
  MarkedText Slice(size_t begin, size_t end) const {
    MarkedText slice;
    slice.Append(*this, begin, end);
    return slice;
  }

  std::string_view view() const { return text_; }
  size_t size() const { return text_.size(); }
  Origin origin(size_t index) const { return static_cast<Origin>(origins_[index]); }
  // The first position after `index` whose origin differs from that of byte `index`, or size().
  size_t RunEnd(size_t index) const {
    const size_t end = origins_.find_first_not_of(origins_[index], index);
    return end == std::string::npos ? size() : end;
  }

 private:
  std::string text_;
  std::string origins_;  // An Origin for each byte of text_.
};

}  // namespace reprise
