// The methods of lists and dicts. None modifies its object, since transformers forbids templates to
// do so.
#include <algorithm>

#include "engine/chat/jinja/builtin.h"
#include "engine/chat/jinja/operators.h"

namespace reprise::jinja {
namespace {

Result Count(const Call& call) {
  return Value(int64_t{std::ranges::count(*call[0].As<List>(), call[1])});
}

Result Index(const Call& call) {
  const List& list = *call[0].As<List>();
  const auto found = std::ranges::find(list, call[1]);
  if (found == list.end()) return TemplateError("the value is not in the list");
  return Value(int64_t{found - list.begin()});
}

Result Copy(const Call& call) { return call[0]; }

Result Get(const Call& call) {
  Value item = GetItem(call[0], call[1]);
  if (!item.Is<Undefined>()) return item;
  return call[2].Is<Undefined>() ? Value(None()) : call[2];
}

Result Keys(const Call& call) { return Value(*Elements(call[0])); }

Result Values(const Call& call) {
  List values;
  for (const auto& entry : *call[0].As<Dict>()) values.push_back(entry.second);
  return Value(std::move(values));
}

Result Items(const Call& call) {
  List items;
  for (const auto& [key, value] : *call[0].As<Dict>()) items.push_back(Value::Tuple({key, value}));
  return Value(std::move(items));
}

}  // namespace

const BuiltinTable& ListMethods() {
  static const BuiltinTable table = {
      {"copy", {"self"}, Copy, false},
      {"count", {"self", "value"}, Count},
      {"index", {"self", "value"}, Index},
  };
  return table;
}

const BuiltinTable& DictMethods() {
  static const BuiltinTable table = {
      {"copy", {"self"}, Copy, false}, {"get", {"self", "key", "default"}, Get},
      {"items", {"self"}, Items},      {"keys", {"self"}, Keys},
      {"values", {"self"}, Values},
  };
  return table;
}

}  // namespace reprise::jinja
