// Reading UTF-8, whole or as it arrives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace reprise {

// Makes valid UTF-8 of bytes that come in arbitrary pieces. Each longest run that starts a
// character and does not finish it becomes one U+FFFD, as Unicode recommends.
class Utf8Stream {
 public:
  // Returns the characters that `bytes` completes.
  std::string Add(std::string_view bytes);
  // Returns U+FFFD if the last character is unfinished.
  std::string Finish();

 private:
  std::string partial_;
};

}  // namespace reprise
