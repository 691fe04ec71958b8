#include "engine/chat/jinja/builtin.h"

#include <algorithm>

#include "engine/base/utf8.h"

namespace reprise::jinja {

absl::StatusOr<List> Bind(std::span<const std::string_view> parameters, Arguments arguments) {
  if (arguments.size() > parameters.size()) return TemplateError("too many arguments");
  List values(parameters.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    auto& [keyword, value] = arguments[i];
    const size_t place =
        keyword.empty() ? i : std::ranges::find(parameters, keyword) - parameters.begin();
    if (place == parameters.size()) return TemplateError("unsupported argument `", keyword, "`");
    values[place] = std::move(value);
  }
  return values;
}

Result Builtin::Invoke(Arguments arguments, Budget& budget) const {
  for (const auto& [keyword, value] : arguments) {
    if (reads_containers || value.Is<MarkedText>()) RETURN_IF_ERROR(budget.Spend(value.cost()));
  }
  Arguments own;
  Arguments rest;
  for (auto& argument : arguments) {
    const bool is_own = argument.first.empty()
                            ? own.size() < parameters.size()
                            : std::ranges::find(parameters, argument.first) != parameters.end();
    (is_own || !takes_rest ? own : rest).push_back(std::move(argument));
  }
  absl::StatusOr<List> values = Bind(parameters, std::move(own));
  Result result =
      values.ok() ? run({*std::move(values), budget, std::move(rest)}) : values.status();
  if (absl::IsFailedPrecondition(result.status())) {
    return WithContext(result.status(), Cat("`", name, "`"));
  }
  if (result.ok() && reads_containers) RETURN_IF_ERROR(budget.Spend(result->cost()));
  return result;
}

Result InvokeByName(const BuiltinTable& table, std::string_view kind, std::string_view name,
                    Arguments arguments, Budget& budget) {
  const auto entry = std::ranges::find(table, name, &Builtin::name);
  if (entry == table.end()) return TemplateError("unsupported ", kind, " `", Excerpt(name), "`");
  return entry->Invoke(std::move(arguments), budget);
}

}  // namespace reprise::jinja
