#include "engine/constraint/schema/conjunction.h"

#include <algorithm>

namespace reprise::constraint {
namespace {

// `applies` and `covers` each pick one of a pattern's two automata. The pattern's schema applies if
// `applies` accepts the name, and additionalProperties applies unless some `covers` does.
void AddSchemasOfProperty(const Schema& object, const std::string& name,
                          const Automaton* PatternProperty::* applies,
                          const Automaton* PatternProperty::* covers, Schemas& schemas,
                          Budget& budget) {
  if (!budget.Spend((10 + name.size()) * (1 + object.pattern_properties.size()))) return;
  const auto declared = object.properties.find(name);
  bool is_other = declared == object.properties.end();
  if (!is_other) schemas.push_back(declared->second);
  for (const PatternProperty& pattern : object.pattern_properties) {
    const std::u32string characters = CodePoints(name);
    if ((pattern.*applies)->Accepts(characters)) schemas.push_back(pattern.value);
    if ((pattern.*covers)->Accepts(characters)) is_other = false;
  }
  if (is_other && object.other_properties) schemas.push_back(object.other_properties);
}

}  // namespace

Schemas SchemasOfProperty(const Schemas& containers, const std::string& name, Budget& budget) {
  Schemas schemas;
  for (const Schema* object : containers) {
    AddSchemasOfProperty(*object, name, &PatternProperty::possibly, &PatternProperty::surely,
                         schemas, budget);
  }
  return schemas;
}

Schemas AgreedSchemasOfProperty(const Schema& object, const std::string& name, Budget& budget) {
  Schemas schemas;
  AddSchemasOfProperty(object, name, &PatternProperty::surely, &PatternProperty::possibly, schemas,
                       budget);
  return schemas;
}

Schemas SchemasAtIndex(const Schemas& containers, size_t index) {
  Schemas schemas;
  for (const Schema* array : containers) {
    const bool in_prefix = index < array->prefix_items.size();
    schemas.push_back(in_prefix ? array->prefix_items[index] : array->other_items);
  }
  std::erase(schemas, nullptr);
  return schemas;
}

CountRange ItemCount(const Schemas& containers) {
  CountRange count;
  for (const Schema* array : containers) count = count & array->item_count;
  return count;
}

CountRange PropertyCount(const Schemas& containers) {
  CountRange count;
  for (const Schema* object : containers) count = count & object->property_count;
  return count;
}

size_t PrefixSize(const Schemas& containers) {
  size_t size = 0;
  for (const Schema* array : containers) size = std::max(size, array->prefix_items.size());
  return size;
}

}  // namespace reprise::constraint
