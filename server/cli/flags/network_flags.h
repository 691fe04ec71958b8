// The flags of `reprise serve`, and those with which a client command reaches a server.
#pragma once

#include <string>

#include "server/cli/commands/commands.h"
#include "server/cli/flags/parser.h"

namespace reprise {

void AddServeFlags(Command command, ServeFlags& serve, EngineOptions& engine);

// Adds --target, which it returns, and the flags for keys and TLS. Those flags require --target,
// unless `target` has a default address.
Flag AddTargetFlags(Command command, Target& target, const std::string& help);

}  // namespace reprise
