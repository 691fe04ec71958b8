// `reprise serve` on a stand-in for a device, which fails or hangs in its third step.
// Usage: faulty_server fail|hang

#include <string_view>
#include <thread>

#include "engine/backend/registry.h"
#include "server/base/log.h"
#include "server/cli/commands/commands.h"
#include "tests/engine/harness.h"

namespace reprise {
namespace {

absl::Status ServeUntilFault(bool hangs) {
  Spy spy;
  spy.after_step = [hangs, steps = 0](auto&, auto&) mutable {
    if (++steps < 3) return absl::OkStatus();
    if (hangs) std::this_thread::sleep_for(std::chrono::hours(1));
    return absl::InternalError("the card fell out");
  };
  const ModelFlags model = {.engine = {.model = "tiny",
                                       .kv_cache_tokens = 1024,
                                       .speculation = false,
                                       .hang_time = std::chrono::seconds(1)}};
  StartLogging(LogFormat::kText);
  const ServeFlags serve = {.listen = {"127.0.0.1", 0},
                            .http_listen = Address{"127.0.0.1", 0},
                            .metrics_listen = {"127.0.0.1", 0},
                            .engine_watch = {.time_to_recover = std::chrono::milliseconds(300)}};
  return Serve(model, serve, [&spy](const ModelFlags& flags) {
    return Engine::Create(flags.engine, TinyCheckpoint(),
                          SpyOn(CreateBackend("cpu", {}).value(), false, spy));
  });
}

}  // namespace
}  // namespace reprise

// This program's own failure is status 3, so that a test cannot mistake it for the server's 1.
int main(int argc, char** argv) {
  return argc == 2 && reprise::ServeUntilFault(argv[1] == std::string_view("hang")).ok() ? 0 : 3;
}
