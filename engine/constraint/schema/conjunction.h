// A way to meet some schemas that has no logic in it, and what follows from it for a part.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/constraint/schema/schema.h"

namespace reprise::constraint {

struct Shape {
  ScalarRules scalars;
  Schemas containers;  // Those whose keywords for arrays and objects apply.
};

// The shapes of the values that meet some schemas, or null if they cannot all be known.
using ShapeLookup = std::function<const std::vector<Shape>*(const Schemas&)>;

// What the property `name` must meet, in an object that meets `containers`.
Schemas SchemasOfProperty(const Schemas& containers, const std::string& name, Budget& budget);
// The part of that for one object on which all validators agree.
Schemas AgreedSchemasOfProperty(const Schema& object, const std::string& name, Budget& budget);
// What an item must meet, in an array that meets `containers`.
Schemas SchemasAtIndex(const Schemas& containers, size_t index);

Counts ItemCount(const Schemas& containers);
Counts PropertyCount(const Schemas& containers);
size_t PrefixSize(const Schemas& containers);

}  // namespace reprise::constraint
