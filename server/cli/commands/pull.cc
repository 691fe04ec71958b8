#include <iostream>

#include "engine/base/status.h"
#include "server/cli/commands/commands.h"

namespace reprise {

absl::Status Pull(const ModelFlags& model, bool is_adapter) {
  const auto path =
      (is_adapter ? PullAdapter : PullModel)(model.hub, model.engine.model, model.revision);
  if (path.ok()) std::cout << path->string() << '\n';
  return WithContext(path.status(), Cat("cannot pull ", model.engine.model));
}

}  // namespace reprise
