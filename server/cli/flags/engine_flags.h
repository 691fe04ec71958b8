// The flags that say which model to run, and how. Each Add function returns the flags that it
// added.
#pragma once

#include <vector>

#include "server/cli/flags/parser.h"
#include "server/cli/model_source.h"

namespace reprise {

// The defaults, some of which depend on the environment and the machine.
ModelFlags DefaultModelFlags();

Flag AddRevision(Command command, ModelFlags& model);
// The flags for the model and the back end. `model_flag` is the name of --model, in the form that
// Command::Add takes.
std::vector<Flag> AddBackendFlags(Command command, ModelFlags& model,
                                  const char* model_flag = "--model");
// The flags of AddBackendFlags, and those for the engine's limits and switches.
std::vector<Flag> AddEngineFlags(Command command, ModelFlags& model,
                                 const char* model_flag = "--model");

}  // namespace reprise
