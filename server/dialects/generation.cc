#include "server/dialects/generation.h"

#include <utility>

#include "engine/base/status.h"
#include "server/core/batch_errors.h"

namespace reprise {

absl::StatusOr<std::vector<TokenizedRequest>> Generation::PreparePrompts(const Preparer& prepare) {
  Request fields = std::exchange(request, {});
  std::vector<Input> inputs = std::exchange(more_prompts, {});
  inputs.insert(inputs.begin(), std::exchange(fields.input, {}));
  std::vector<TokenizedRequest> prompts;
  for (Input& input : inputs) {
    Request one = fields;
    one.input = std::move(input);
    absl::StatusOr<TokenizedRequest> tokenized = prepare(std::move(one));
    if (!tokenized.ok()) {
      const absl::Status& error = tokenized.status();
      return names.Translate(batch_field.empty() ? error
                                                 : AboutInput(error, batch_field, prompts.size()));
    }
    prompts.push_back(*std::move(tokenized));
  }
  RETURN_IF_ERROR(writer->Begin(prompts));
  return prompts;
}

}  // namespace reprise
