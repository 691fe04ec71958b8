// Writes to a descriptor that nobody may be reading, such as a full pipe or a stopped terminal.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

namespace reprise {

// Waits for as long as it takes. After an error, the rest of `text` is lost.
void WriteAll(int descriptor, std::string_view text);

// Any thread may call any method. A regular file is written at once, and anything else by a thread
// that may outlive the writer.
class BackgroundWriter {
 public:
  explicit BackgroundWriter(int descriptor);

  // Never waits for a reader. Gives false, and drops `text`, if a mebibyte is still unwritten.
  bool Write(std::string text);
  // Gives whether all was written within `patience`.
  bool Flush(std::chrono::milliseconds patience);

 private:
  struct Backlog;

  const int descriptor_;
  std::shared_ptr<Backlog> backlog_;  // Null for a regular file.
};

}  // namespace reprise
