// Quick proofs that a shape has no value, or none that meets a schema. Where there is no proof, the
// answer is that there may be such a value.
#pragma once

#include <cstdint>

#include "engine/constraint/schema/conjunction.h"

namespace reprise::constraint {

class OverlapFinder {
 public:
  OverlapFinder(const ShapeLookup& lookup, Budget& budget) : lookup_(lookup), budget_(budget) {}

  // Those of the shape's types in which it may have a value.
  uint8_t InhabitedTypes(const Shape& shape);
  // Those of the shape's types in which some validator may find that a value meets `schema`.
  uint8_t SharedTypes(const Shape& shape, const Schema& schema);
  // Whether a value that meets `values` may meet `schema` too.
  bool MayMeet(const Schemas& values, const Schema& schema);
  bool IsEmpty(const Schemas& values);

 private:
  // How much further to look: into arrays and objects, and through $ref, allOf and anyOf.
  struct Reach {
    int levels = 3;
    int links = 16;
  };

  uint8_t SharedTypes(const Shape& shape, uint8_t types, const Schema& schema, Reach reach);
  bool MayMeet(const Schemas& values, const Schema& schema, Reach reach);
  bool MayShareString(const StringRules& own, const StringRules& other);
  bool MayShareNumber(const ScalarRules& own, const NumberRules& other);
  bool MayShareArray(const Schemas& own, const Schema& other, Reach reach);
  bool MayShareObject(const Schemas& own, const Schema& other, Reach reach);

  bool HasString(const StringRules& rules);
  bool HasArray(const Schemas& containers);
  bool HasObject(const Schemas& containers);

  const ShapeLookup& lookup_;
  Budget& budget_;
};

}  // namespace reprise::constraint
