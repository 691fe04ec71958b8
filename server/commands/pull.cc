#include <iostream>

#include "engine/base/status.h"
#include "server/commands/commands.h"

namespace reprise {

absl::Status Pull(const ModelFlags& model) {
  const auto folder = PullModel(model.hub, model.engine.model, model.revision);
  if (folder.ok()) std::cout << folder->string() << '\n';
  return WithContext(folder.status(), Cat("cannot pull ", model.engine.model));
}

}  // namespace reprise
