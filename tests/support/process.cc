#include "tests/support/process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "engine/base/check.h"

namespace reprise {
namespace {

std::vector<char*> Pointers(const Arguments& strings) {
  std::vector<char*> pointers;
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

TempFolder::TempFolder() {
  std::string pattern = testing::TempDir() + "reprise-XXXXXX";
  REPRISE_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

std::string Contents(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

void Save(const std::filesystem::path& file, std::string_view contents) {
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << contents;
}

std::vector<std::string> Lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

testing::AssertionResult Has(std::string_view text, std::string_view part) {
  return testing::AssertionResult(text.find(part) != text.npos)
         << "looked for \"" << part << "\" in:\n"
         << text;
}

bool Eventually(const std::function<bool()>& condition) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes(3);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

bool IsSanitized() {
  return dlsym(RTLD_DEFAULT, "__asan_init") != nullptr ||
         dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr;
}

testing::AssertionResult Failed(const Outcome& outcome, int status, std::string_view cause) {
  const std::vector<std::string> log = Lines(outcome.err);
  const auto is_error = [](const std::string& line) -> bool { return Has(line, " error: "); };
  return testing::AssertionResult(outcome.status == status && outcome.out.empty() &&
                                  std::ranges::count_if(log, is_error) == 1 &&
                                  is_error(log.back()) && Has(log.back(), cause))
         << "expected status " << status << " and \"" << cause << "\", found " << outcome.status
         << " and:\n"
         << outcome.out << outcome.err;
}

Process::Process(const Arguments& command, Variables variables) {
  variables.insert({{"PATH", std::getenv("PATH")}, {"HOME", home_.path()}});
  if (!variables.contains("HF_ENDPOINT")) variables["HF_HUB_OFFLINE"] = "1";
  Arguments environment;
  for (const auto& [name, value] : variables) environment.emplace_back(name + "=").append(value);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 1, (home_.path() / "out").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  posix_spawn_file_actions_addopen(&files, 2, (home_.path() / "err").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  const int error = posix_spawnp(&pid_, command[0].c_str(), &files, nullptr,
                                 Pointers(command).data(), Pointers(environment).data());
  posix_spawn_file_actions_destroy(&files);
  REPRISE_CHECK(error == 0);
}

Process::~Process() { Stop(SIGKILL); }

bool Process::HasExited() {
  if (pid_ != 0 && waitpid(pid_, &status_, WNOHANG) == pid_) pid_ = 0;
  return pid_ == 0;
}

bool Process::AwaitLog(std::string_view part) {
  Eventually([&] { return HasExited() || Has(err(), part); });
  return Has(err(), part);
}

Outcome Process::Wait() {
  EXPECT_TRUE(Eventually([&] { return HasExited(); })) << "it is still running:\n" << err();
  return {WIFEXITED(status_) ? WEXITSTATUS(status_) : -WTERMSIG(status_), out(), err()};
}

void Process::Signal(int signal) {
  if (!HasExited()) kill(pid_, signal);
}

Outcome Process::Stop(int signal) {
  Signal(signal);
  return Wait();
}

int64_t Process::Memory(const std::string& name) const {
  const std::string status = Contents("/proc/" + std::to_string(pid_) + "/status");
  return std::stoll(status.substr(status.find(name) + name.size() + 1)) * 1024;
}

Arguments Join(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace reprise
