// The flags of the two ends of a connection.
#pragma once

#include <string>

#include "server/cli/commands/commands.h"
#include "server/cli/flags/parser.h"

namespace reprise {

void AddServeFlags(Command command, ServeFlags& serve, EngineOptions& engine);

// Gives --target. The others need it, unless `target` has an address already.
Flag AddTargetFlags(Command command, Target& target, const std::string& help);

}  // namespace reprise
