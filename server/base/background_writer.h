// Writes, without blocking, to a descriptor that nobody may be reading, such as a full pipe or a
// stopped terminal.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

namespace reprise {

// Blocks until all of `text` is written. After an error, the rest of `text` is lost.
void WriteAll(int descriptor, std::string_view text);

// A regular file is written on the caller's thread. Any other descriptor is written by a detached
// thread, which may outlive this object. Any thread may call any method.
class BackgroundWriter {
 public:
  explicit BackgroundWriter(int descriptor);

  // Never waits for a reader. Returns false, and drops `text`, if 1 MiB is still unwritten.
  bool Write(std::string text);
  // Returns whether all queued text was written within `timeout`.
  bool Flush(std::chrono::milliseconds timeout);

 private:
  struct Backlog;

  const int descriptor_;
  std::shared_ptr<Backlog> backlog_;  // Null for a regular file.
};

}  // namespace reprise
