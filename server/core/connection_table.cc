#include "server/core/connection_table.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

namespace reprise {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

// How long CloseIdle waits for the transport to notice a shutdown and close its descriptor.
constexpr milliseconds kTimeToClose{200};

// 0 if the descriptor is closed, or is no socket.
ino_t InodeOf(int socket) {
  struct stat status = {};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

bool ConnectionTable::Connection::IsOpen() const { return InodeOf(socket) == inode; }

// Works on a duplicate of the descriptor, which the transport cannot close and reuse between the
// check and the shutdown. If no descriptor is free for the duplicate, that small risk is better
// than never making room.
void ConnectionTable::Connection::ShutDown() const {
  const int copy = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  const int target = copy >= 0 ? copy : socket;
  if (InodeOf(target) == inode) shutdown(target, SHUT_RDWR);
  if (copy >= 0) close(copy);
}

ConnectionTable::Admission ConnectionTable::Add(int socket, const std::string& peer) {
  const bool is_full = IsFull();
  if (is_full && !CloseIdle() && IsFull()) return Admission::kRefused;
  const MutexLock lock(mutex_);
  connections_.emplace(peer, Connection{socket, InodeOf(socket), steady_clock::now()});
  return is_full ? Admission::kMadeRoom : Admission::kHadRoom;
}

std::vector<ConnectionTable::Connection> ConnectionTable::ShutDownLongestIdle() {
  const MutexLock lock(mutex_);
  ForgetClosed();
  std::vector<decltype(connections_)::iterator> idle;
  for (auto entry = connections_.begin(); entry != connections_.end(); ++entry) {
    if (!calls_.contains(entry->first)) idle.push_back(entry);
  }
  std::ranges::sort(idle, {}, [](const auto& entry) { return entry->second.last_used; });
  // Close several at once, so that a flood does not cost a search for each new connection. Spare
  // the newest half, which may have had no time to make a first call.
  idle.resize(std::min((idle.size() + 1) / 2, limit_ / 16 + 1));
  std::vector<Connection> closing;
  for (const auto& entry : idle) {
    entry->second.ShutDown();
    closing.push_back(connections_.extract(entry).mapped());
  }
  return closing;
}

bool ConnectionTable::CloseIdle() {
  const std::vector<Connection> closing = ShutDownLongestIdle();
  const steady_clock::time_point deadline = steady_clock::now() + kTimeToClose;
  while (std::ranges::any_of(closing, &Connection::IsOpen) && steady_clock::now() < deadline) {
    std::this_thread::sleep_for(milliseconds(1));
  }
  return !closing.empty();
}

void ConnectionTable::BeginCall(const std::string& peer) {
  const MutexLock lock(mutex_);
  ++calls_[peer];
}

void ConnectionTable::EndCall(const std::string& peer) {
  const MutexLock lock(mutex_);
  if (--calls_[peer] > 0) return;
  calls_.erase(peer);
  for (auto [entry, end] = connections_.equal_range(peer); entry != end; ++entry) {
    entry->second.last_used = steady_clock::now();
  }
}

bool ConnectionTable::IsFull() {
  const MutexLock lock(mutex_);
  if (connections_.size() >= limit_) ForgetClosed();
  return connections_.size() >= limit_;
}

void ConnectionTable::ForgetClosed() {
  std::erase_if(connections_, [](const auto& entry) { return !entry.second.IsOpen(); });
}

}  // namespace reprise
