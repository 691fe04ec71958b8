// The flags that say which model to run, and how. Each function gives the flags that it added.
#pragma once

#include <vector>

#include "server/cli/flags/parser.h"
#include "server/cli/model_source.h"

namespace reprise {

// What holds when no flag is given.
ModelFlags DefaultModelFlags();

Flag AddRevision(Command command, ModelFlags& model);
// The model and the back end. `model_flag` is the name of --model, as Command::Add takes it.
std::vector<Flag> AddBackendFlags(Command command, ModelFlags& model,
                                  const char* model_flag = "--model");
// Those, and the engine's limits.
std::vector<Flag> AddEngineFlags(Command command, ModelFlags& model,
                                 const char* model_flag = "--model");

}  // namespace reprise
