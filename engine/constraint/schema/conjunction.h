// A conjunction is one term of a schema's disjunctive normal form: rules that a value must all
// meet, with no anyOf, not or $ref left at that level. The functions here combine a conjunction's
// rules for arrays and objects.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/constraint/schema/schema.h"

namespace reprise::constraint {

struct Conjunction {
  ScalarRules scalars;
  Schemas containers;  // The schemas whose keywords for arrays and objects apply.
};

// Expands some schemas into conjunctions that cover every value that meets them all, or returns
// null if no such cover is known.
using ConjunctionLookup = std::function<const std::vector<Conjunction>*(const Schemas&)>;

// What the property `name` must meet, in an object that meets `containers`.
Schemas SchemasOfProperty(const Schemas& containers, const std::string& name, Budget& budget);
// Like SchemasOfProperty for one object, but only the schemas that all validators apply.
Schemas AgreedSchemasOfProperty(const Schema& object, const std::string& name, Budget& budget);
// What an item must meet, in an array that meets `containers`.
Schemas SchemasAtIndex(const Schemas& containers, size_t index);

CountRange ItemCount(const Schemas& containers);
CountRange PropertyCount(const Schemas& containers);
size_t PrefixSize(const Schemas& containers);

}  // namespace reprise::constraint
